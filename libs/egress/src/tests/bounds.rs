use std::{iter, sync::Arc};

use crate::{
    names::{is_stand_in, stand_in},
    share::{CONNECTIONS, Commons, Place, Share},
};

#[test]
fn a_stand_in_never_changes() {
    assert_eq!(stand_in("pypi.org").to_string(), "198.19.77.149");
    assert!((0..1000).all(|number| is_stand_in(stand_in(&format!("{number}.test")))));
}

fn exhaust(share: &Share) -> Vec<Place> {
    iter::from_fn(|| share.place().ok()).collect()
}

#[test]
fn greedy_sandboxes_leave_room_for_others() {
    let commons = Arc::new(Commons::new(20_000));
    let shares = [(); 3].map(|()| Share::new(&commons));
    let held = shares.each_ref().map(exhaust);
    assert_eq!(held[0].len(), CONNECTIONS);
    assert!(held[2].len() < CONNECTIONS);
    let late = Share::new(&commons);
    let places = exhaust(&late);
    assert!(places.len() > 100);
    assert!(2 * (held.iter().flatten().count() + places.len()) < 20_000);
    drop((held, places));
    assert_eq!(exhaust(&late).len(), CONNECTIONS);
}
