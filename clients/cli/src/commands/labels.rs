//! `--label`, in its three roles.

use berth_client::Labels;
use clap::Args;

use crate::parse;

#[derive(Args)]
pub struct NewLabels {
    /// A label for finding it again; may be repeated
    #[arg(long, value_name = "K=V", value_parser = parse::pair)]
    label: Vec<(String, String)>,
}

impl From<NewLabels> for Labels {
    fn from(labels: NewLabels) -> Self {
        labels.label.into_iter().collect()
    }
}

#[derive(Args)]
pub struct Filter {
    /// Only those with this label; may be repeated
    #[arg(long, value_name = "K=V", value_parser = parse::pair)]
    label: Vec<(String, String)>,
}

impl From<Filter> for Labels {
    fn from(filter: Filter) -> Self {
        filter.label.into_iter().collect()
    }
}

/// Its command must have a group named `change`.
#[derive(Args)]
pub struct LabelEdits {
    /// Adds or changes a label, and keeps the others; may be repeated
    #[arg(long, value_name = "K=V", value_parser = parse::pair, group = "change")]
    label: Vec<(String, String)>,
    /// Removes a label; may be repeated
    #[arg(long, value_name = "K", group = "change")]
    remove_label: Vec<String>,
}

impl LabelEdits {
    pub fn is_empty(&self) -> bool {
        self.label.is_empty() && self.remove_label.is_empty()
    }

    pub fn apply(self, mut labels: Labels) -> Labels {
        labels.retain(|key, _| !self.remove_label.contains(key));
        labels.extend(self.label);
        labels
    }
}

/// An update needs at least one argument of this group.
pub fn some_change() -> clap::ArgGroup {
    clap::ArgGroup::new("change").required(true).multiple(true)
}
