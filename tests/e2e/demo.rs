//! `flotilla demo`.

use std::path::Path;

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn the_demo_delivers_its_example_and_leaves_nothing_behind() {
    let mut command = flotilla("demo");
    command
        .arg("--bin-dir")
        .arg(bin_dir())
        .env("TMPDIR", folder("demo"))
        .env_remove("FLOTILLA_LOG");
    let mut demo = Daemon::start(command, &folder("demo").with_extension("log"));
    let output = demo.until_it_says("Press Ctrl-C");
    assert_contains(&output, "nodes are simulated");
    let row = output
        .lines()
        .find(|line| line.contains("edge") && line.contains("Deployment shop/web"))
        .unwrap();
    assert!(row.contains("via http://127.0.0.1:") && row.ends_with("1/1"), "{row}");

    assert!(
        output.lines().any(|line| line.contains("ship") && line.contains("by its agent"))
            && !output.contains("WARN"),
        "{output}"
    );

    let suggested: Vec<_> = output.lines().filter_map(|line| line.strip_prefix("    ")).collect();
    let mut shell = tokio::process::Command::new("sh");
    shell.arg("-e").env("KUBECACHEDIR", folder("kubectl"));
    let tried = run(shell, &suggested.join("\n")).ok();
    for expected in ["successfully rolled out", "ADOPTION", "✓ cluster proxy"] {
        assert_contains(&tried, expected);
    }
    let hub = Cluster::new(Path::new(suggested[0].split_once('=').unwrap().1.trim_matches('\'')));
    let mut apply = hub.command("apply -f examples/");
    apply.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    run(apply, "").ok();

    let children = demo.children();
    assert_eq!(children.len(), 15);
    assert!(demo.stop(Signal::INT).success());
    assert!(children.iter().all(|(pid, _)| Daemon::command_line(*pid).is_none()));
    assert_eq!(folder("demo").read_dir().unwrap().count(), 0);
}
