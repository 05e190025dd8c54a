//! The lineage as a forest: snapshots hang under their volume, and forks under their snapshot.
//! Nothing here recurses, since a chain of forks may be thousands deep.

use std::collections::{HashMap, HashSet};

use berth_api::{name::id_of, snapshot::v1::snapshot::State};
use berth_client::{Sandbox, Snapshot, Volume};

use crate::output::text::word;

/// All that a tenant has, each list oldest first.
#[derive(Default)]
pub struct Records {
    pub volumes: Vec<Volume>,
    pub sandboxes: Vec<Sandbox>,
    pub snapshots: Vec<Snapshot>,
}

#[derive(Clone)]
pub struct Row<'a> {
    /// That of a volume or a snapshot.
    pub uid: &'a str,
    label: String,
    deleted: bool,
    depth: usize,
}

struct Node<'a> {
    row: Row<'a>,
    parent: &'a str,
    born: Option<(i64, i32)>,
    /// NAME and N, for a volume named `NAME-N`.
    numbered: Option<(&'a str, u32)>,
}

impl<'a> Node<'a> {
    fn new(
        uid: &'a str,
        label: String,
        parent: &'a str,
        time: Option<prost_types::Timestamp>,
    ) -> Self {
        let born = time.map(|time| (time.seconds, time.nanos));
        Self { row: Row { uid, label, deleted: false, depth: 0 }, parent, born, numbered: None }
    }
}

impl Records {
    /// The forest in drawing order, without the deleted things that nothing descends from.
    pub fn rows(&self) -> Vec<Row<'_>> {
        let mut nodes = self.nodes();
        nodes.sort_by_key(|node| node.born);
        // The children of one fork are made at once, in any order. They go by number, in the place
        // of the first.
        let mut firsts = HashMap::new();
        for node in nodes.iter_mut().filter(|node| !node.parent.is_empty()) {
            if let Some((name, _)) = node.numbered {
                node.born = *firsts.entry((node.parent, name)).or_insert(node.born);
            }
        }
        nodes.sort_by_key(|node| (node.born, node.numbered));
        let places: HashMap<_, _> =
            nodes.iter().enumerate().map(|(i, node)| (node.row.uid, i)).collect();
        // Newest first, so that the stack gives the oldest first.
        let (mut stack, mut children) = (Vec::new(), vec![Vec::new(); nodes.len()]);
        for (i, node) in nodes.iter().enumerate().rev() {
            match places.get(node.parent) {
                Some(&parent) => children[parent].push(i),
                None => stack.push((i, 0)),
            }
        }
        let mut rows = Vec::new();
        while let Some((i, depth)) = stack.pop() {
            rows.push(Row { depth, ..nodes[i].row.clone() });
            stack.extend(children[i].iter().map(|&child| (child, depth + 1)));
        }

        // Backwards, a row has a kept descendant exactly if the last row kept is deeper.
        let mut kept: Vec<Row> = Vec::new();
        for row in rows.into_iter().rev() {
            if !row.deleted || kept.last().is_some_and(|below| below.depth > row.depth) {
                kept.push(row);
            }
        }
        kept.reverse();
        kept
    }

    fn nodes(&self) -> Vec<Node<'_>> {
        let snapshots: HashMap<_, _> = self.snapshots.iter().map(|s| (s.uid.as_str(), s)).collect();
        let sandboxes: HashMap<_, _> =
            self.sandboxes.iter().map(|s| (s.volume_uid.as_str(), s)).collect();
        // An automatic snapshot stands for the volume that it was taken of.
        let origin = |uid: &str| match snapshots.get(uid) {
            Some(snapshot) if snapshot.automatic => snapshot.volume_uid.as_str(),
            Some(snapshot) => snapshot.uid.as_str(),
            None => "",
        };

        let mut nodes = Vec::new();
        for volume in &self.volumes {
            let restored = snapshots.get(volume.restored_snapshot_uid.as_str()).copied();
            let label = volume_label(volume, sandboxes.get(volume.uid.as_str()).copied(), restored);
            let parent = origin(&volume.source_snapshot_uid);
            let numbered = id_of(&volume.name).rsplit_once('-');
            let numbered = numbered.and_then(|(name, number)| Some((name, number.parse().ok()?)));
            nodes.push(Node {
                numbered,
                ..Node::new(&volume.uid, label, parent, volume.create_time)
            });
        }
        let mut volumes: HashSet<_> = self.volumes.iter().map(|v| &v.uid).collect();
        for snapshot in &self.snapshots {
            if volumes.insert(&snapshot.volume_uid) {
                let label = format!("{}  (volume, deleted)", id_of(&snapshot.volume));
                let parent = origin(&snapshot.parent_uid);
                let mut node = Node::new(&snapshot.volume_uid, label, parent, snapshot.create_time);
                node.row.deleted = true;
                nodes.push(node);
            }
            if !snapshot.automatic {
                let deleted = snapshot.state() == State::Deleted;
                let remark = match &snapshot.memory {
                    _ if deleted => ", deleted",
                    Some(_) => ", with memory",
                    None => "",
                };
                let label = format!("{}  (snapshot{remark})", name(snapshot));
                let mut node =
                    Node::new(&snapshot.uid, label, &snapshot.volume_uid, snapshot.create_time);
                node.row.deleted = deleted;
                nodes.push(node);
            }
        }
        nodes
    }
}

fn name(snapshot: &Snapshot) -> &str {
    Some(id_of(&snapshot.name)).filter(|id| !id.is_empty()).unwrap_or(&snapshot.uid)
}

fn volume_label(volume: &Volume, sandbox: Option<&Sandbox>, restored: Option<&Snapshot>) -> String {
    let id = id_of(&volume.name);
    let mut notes = match sandbox.map(|s| (id_of(&s.name), word(s.state().as_str_name()))) {
        Some((sandbox, state)) if sandbox == id => format!("sandbox, {state}"),
        Some((sandbox, state)) => format!("volume in sandbox {sandbox}, {state}"),
        None => "volume".into(),
    };
    if !volume.restored_snapshot_uid.is_empty() {
        notes += &format!(", restored to {}", restored.map_or("a deleted snapshot", name));
    }
    format!("{id}  ({notes})")
}

/// The one tree that holds `uid`.
pub fn family<'r, 'a>(rows: &'r [Row<'a>], uid: &str) -> Option<&'r [Row<'a>]> {
    rows.chunk_by(|_, next| next.depth > 0).find(|tree| tree.iter().any(|row| row.uid == uid))
}

pub fn draw<'r>(rows: &'r [Row], marked: Option<&'r str>) -> impl Iterator<Item = String> + 'r {
    // Backwards again: whether each depth has had a row since the last shallower one.
    let (mut seen, mut has_sibling_below) = (Vec::new(), Vec::new());
    for row in rows.iter().rev() {
        seen.resize(row.depth + 1, false);
        has_sibling_below.push(std::mem::replace(&mut seen[row.depth], true));
    }
    let mut rails: Vec<&str> = Vec::new();
    rows.iter().zip(has_sibling_below.into_iter().rev()).map(move |(row, more)| {
        let (branch, rail) = match (row.depth, more) {
            (0, _) => ("", ""),
            (_, true) => ("├─ ", "│  "),
            (_, false) => ("└─ ", "   "),
        };
        rails.truncate(row.depth);
        let mark = if marked == Some(row.uid) { "  ←" } else { "" };
        let line = format!("{}{branch}{}{mark}", rails.concat(), row.label);
        rails.push(rail);
        line
    })
}

#[cfg(test)]
mod tests {
    use berth_api::scheduler::v1::sandbox;

    use super::*;

    /// Each thing's uid is its id, and it is newer than those before it.
    impl Records {
        fn now(&self) -> Option<prost_types::Timestamp> {
            let seconds = (self.volumes.len() + self.snapshots.len()) as i64;
            Some(prost_types::Timestamp { seconds, nanos: 0 })
        }

        fn volume(&mut self, id: &str, source: &str) -> &mut Volume {
            self.volumes.push_mut(Volume {
                name: format!("tenants/t/volumes/{id}"),
                uid: id.into(),
                source_snapshot_uid: source.into(),
                create_time: self.now(),
                ..Default::default()
            })
        }

        fn snapshot(&mut self, id: &str, volume: &str, parent: &str) -> &mut Snapshot {
            self.snapshots.push_mut(Snapshot {
                name: format!("tenants/t/snapshots/{id}"),
                uid: id.into(),
                volume: format!("tenants/t/volumes/{volume}"),
                volume_uid: volume.into(),
                parent_uid: parent.into(),
                create_time: self.now(),
                ..Default::default()
            })
        }

        fn sandbox(&mut self, id: &str, volume: &str) {
            let (name, state) =
                (format!("tenants/t/sandboxes/{id}"), sandbox::State::Running.into());
            self.sandboxes.push(Sandbox {
                name,
                state,
                volume_uid: volume.into(),
                ..Default::default()
            });
        }
    }

    #[test]
    fn forks_hang_under_what_they_came_from() {
        let mut records = Records::default();
        records.volume("main", "");
        records.snapshot("base", "main", "");
        records.volume("try-1", "base").restored_snapshot_uid = "base".into();
        records.volume("try-2", "base");
        records.volume("data", "");
        records.snapshot("auto", "main", "").automatic = true;
        records.volume("direct", "auto");
        records.snapshot("later", "main", "");
        records.sandbox("main", "main");
        records.sandbox("box", "data");
        let expected = [
            "main  (sandbox, running)",
            "├─ base  (snapshot)",
            "│  ├─ try-1  (volume, restored to base)",
            "│  └─ try-2  (volume)  ←",
            "├─ direct  (volume)",
            "└─ later  (snapshot)",
            "data  (volume in sandbox box, running)",
        ];
        let rows = records.rows();
        assert_eq!(draw(&rows, Some("try-2")).collect::<Vec<_>>(), expected);
        assert_eq!(family(&rows, "try-2").unwrap().len(), 6);
        assert_eq!(family(&rows, "data").unwrap().len(), 1);
    }

    #[test]
    fn the_children_of_one_fork_go_by_number() {
        let mut records = Records::default();
        records.volume("main", "");
        records.snapshot("base", "main", "");
        for id in ["z", "try-10", "a", "try-2", "try-1"] {
            records.volume(id, "base");
        }
        let order: Vec<_> = records.rows().iter().map(|row| row.uid).collect();
        assert_eq!(order, ["main", "base", "z", "try-1", "try-2", "try-10", "a"]);
    }

    #[test]
    fn the_deleted_stay_only_as_ancestors() {
        let mut records = Records::default();
        records.volume("root", "");
        records.snapshot("old", "root", "").set_state(State::Deleted);
        records.snapshot("auto", "middle", "old").automatic = true;
        records.volume("leaf", "auto");
        records.snapshot("barren", "gone", "old").set_state(State::Deleted);
        records.snapshot("orphan", "lost", "");
        let expected = [
            "root  (volume)",
            "└─ old  (snapshot, deleted)",
            "   └─ middle  (volume, deleted)",
            "      └─ leaf  (volume)",
            "lost  (volume, deleted)",
            "└─ orphan  (snapshot)",
        ];
        assert_eq!(draw(&records.rows(), None).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn thousands_of_generations_fit_a_small_stack() {
        let mut records = Records::default();
        for n in 1..=2000 {
            records.volume(&format!("v{n}"), &format!("s{}", n - 1));
            records.snapshot(&format!("s{n}"), &format!("v{n}"), "").automatic = true;
        }
        let last_line = move || draw(&records.rows(), None).last().unwrap();
        let small = std::thread::Builder::new().stack_size(64 << 10).spawn(last_line).unwrap();
        assert_eq!(small.join().unwrap(), format!("{}└─ v2000  (volume)", "   ".repeat(1998)));
    }
}
