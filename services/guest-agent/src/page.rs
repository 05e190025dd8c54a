//! Pages of a list.

use berth_api::limits::MESSAGE_BYTES;
use prost::Message;

/// Takes up to `size` of `items`, or fewer if those would not fit in a message. The second value is
/// the key of the last that was taken, if any remain.
pub fn take<K, T: Message>(
    items: impl IntoIterator<Item = (K, T)>,
    size: usize,
) -> (Vec<T>, Option<K>) {
    let (mut page, mut bytes, mut last) = (Vec::new(), 0, None);
    for (key, item) in items {
        if page.len() == size || bytes > MESSAGE_BYTES / 2 {
            return (page, last);
        }
        bytes += item.encoded_len();
        page.push(item);
        last = Some(key);
    }
    (page, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_page_with_more_behind_it_has_a_key() {
        let items = |count| (0..count).map(|n: u32| (n, n));
        assert_eq!(take(items(2), 2), (vec![0, 1], None));
        assert_eq!(take(items(3), 2), (vec![0, 1], Some(1)));
    }

    #[test]
    fn large_items_end_a_page_early() {
        let (page, last) = take((0..1000).map(|n| (n, "x".repeat(20_000))), 1000);
        assert!(page.iter().map(Message::encoded_len).sum::<usize>() < MESSAGE_BYTES);
        assert_eq!(last, Some(page.len() - 1));
    }
}
