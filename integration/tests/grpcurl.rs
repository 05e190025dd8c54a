//! The recipes in `docs/grpcurl.md`, run as they are written.

use crate::cli::User;

const PAGE: &str = include_str!("../../docs/grpcurl.md");

/// One shell runs every `sh` block in order, and must print the page's `text` blocks.
#[tokio::test]
async fn the_grpcurl_recipes_print_what_their_page_says() {
    let (mut script, mut expected) = (String::from("type grpcurl >/dev/null\n"), String::new());
    for block in PAGE.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => script += commands,
            ("text", output) => expected += output,
            (language, _) => panic!("a block of {language:?} would not be checked"),
        }
    }
    let printed = User::new().await.ok(&script).await;
    assert!(!printed.is_empty() && printed == expected, "it printed:\n{printed}");
}
