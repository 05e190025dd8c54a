use super::User;

#[tokio::test]
async fn a_directory_goes_in_between_and_out_with_its_modes_links_and_empty_directories() {
    let user = User::with_box().await;
    let script = "mkdir -p src/empty src/private; cp root.tar src/private/; echo run >'src/a b'
        chmod 700 src/private; chmod 751 'src/a b'; ln -s private/root.tar src/link; ln -s /gone src/out
        berth sandbox create other --image busybox >/dev/null
        berth cp src box:; berth cp box:src other:/scratch/moved; berth cp other:/scratch/moved back
        diff -r --no-dereference src back";
    assert_eq!(user.run(script).await, (0, "".into(), "".into()));
    assert_eq!(
        user.ok("cd back; stat -c '%a %N' *").await,
        "751 'a b'\n755 'empty'\n777 'link' -> 'private/root.tar'\n777 'out' -> '/gone'\n700 'private'\n"
    );
}

#[tokio::test]
async fn a_copy_lands_where_cp_would_put_it() {
    let user = User::with_box().await;
    let script = "mkdir src existing; echo 1 >src/f; echo 2 >a:b; chmod 4755 a:b
        berth cp src box:new; berth cp src box:new; berth cp src/. box:; berth cp ./a:b box:new/
        berth cp box:new/a:b renamed; berth cp box:new/src existing
        berth exec box -- find . -type f | sort; find existing -type f; stat -c %a renamed";
    assert_eq!(
        user.ok(script).await,
        "./f\n./new/a:b\n./new/f\n./new/src/f\nexisting/src/f\n755\n"
    );
    user.fails("berth cp box:gone here", 1, "(FILE_NOT_FOUND)").await;
    user.fails("berth cp gone box:", 1, "(FILE_NOT_FOUND)").await;
    user.fails("berth cp box:new box:new/src", 1, "into itself").await;
    user.fails("berth cp src existing", 1, "SANDBOX:PATH").await;
}

#[tokio::test]
async fn a_download_never_writes_through_a_link_that_an_earlier_one_left() {
    let user = User::with_box().await;
    let script = "mkdir outside; berth exec box -- sh -c 'mkdir d; ln -s ../outside d/door'
        berth cp box:d .; berth exec box -- sh -c 'rm d/door; mkdir d/door; touch d/door/f'
        berth cp box:d . || true; ls -A outside";
    assert_eq!(user.ok(script).await, "");
}

#[tokio::test]
async fn the_file_commands_work_on_what_exec_sees() {
    let user = User::with_box().await;
    let script = "berth file mkdir box a/b; printf 0123456789 | berth file write box a/f --mode 600
        berth file move box a/f a/g; berth file remove box a/b
        berth exec box -- stat -c '%n %a' a/g; berth file read box a/g --offset 2 --limit 3; echo
        berth file list box a --json | jq -r '.files[].path | @base64d'
        berth file stat box a/g --json | jq -r .sizeBytes";
    assert_eq!(user.ok(script).await, "a/g 600\n234\n/workspace/a/g\n10\n");
}

#[tokio::test]
async fn a_copy_shows_its_progress_on_a_terminal() {
    let user = User::with_box().await;
    let script = "mkfifo keys; TERM=xterm script -qec 'stty cols 100; berth cp root.tar box:' \
                  /dev/null <>keys";
    let screen = user.ok(script).await;
    assert!(screen.contains("MiB"), "{screen:?}");
}
