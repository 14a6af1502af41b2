//! `flotilla demo`, and the commands that it and the getting-started page suggest.

use std::{collections::BTreeSet, fs, os::unix::fs::symlink, path::Path};

use rustix::process::Signal;

use crate::harness::*;

/// In a folder without the repository.
fn run_script(lines: &[&str]) -> String {
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-e", "-c", &lines.join("\n")]).current_dir(folder("demo-user"));
    shell.env("KUBECACHEDIR", folder("kubectl"));
    shell.env("HELM_CACHE_HOME", folder("helm"));
    run(shell, "").ok()
}

fn follow_the_guide_to_applications(hub: &Cluster, suggested: &[&str]) {
    symlink(source("examples"), folder("demo-user").join("examples")).unwrap();
    let guide = fs::read_to_string(source("docs/applications.md")).unwrap();
    let mut blocks = shell_blocks(&guide);
    let exports =
        Vec::from_iter(suggested.iter().copied().filter(|line| line.starts_with("export ")))
            .join("\n");
    let shell = |script: &str| run_script(&[&exports, script]);
    let mut next = |expected: &[&str]| {
        let block = blocks.next().unwrap();
        // Reports follow a change, so a reader would ask for them again.
        let is_report = |line: &&str| {
            ["flotilla status", "flotilla events"].iter().any(|report| line.starts_with(report))
        };
        let (first, reports) = (shell(block), Vec::from_iter(block.lines().filter(is_report)));
        let is_whole = |output: &String| expected.iter().all(|words| output.contains(words));
        if !is_whole(&first) {
            assert!(!reports.is_empty(), "expected {expected:?} in: {first}");
            until_it(|| first.clone() + &shell(&reports.join("\n")), is_whole);
        }
    };
    let in_member2 =
        || shell("flotilla get deploy,ingress,hpa,pdb -n store -C member2 -o name").lines().count();

    next(&["STATUS: deployed", "cache-1000", "simulated.invalid"]);
    assert_eq!(in_member2(), 4);
    next(&["[edge/web-", "[ship/web-"]);
    next(&[
        "the release failed",
        "ImagePullBackOff: cannot pull broken.example.com/nginx:1.28",
        "SuccessfulCreate",
    ]);
    next(&["Rollback was a success"]);
    next(&["Ingress store/web left ahead of Deployment store/web", "cluster/member2 drained"]);
    assert_eq!(in_member2(), 0);
    assert_contains(&hub.kubectl("get cluster/member2"), "NoSchedule");
    next(&[
        "Deployment store/web was moved to",
        "Ingress store/web: from edge member1 ship to edge member1 member2 ship",
        "(dry run)",
    ]);
    until(|| in_member2() == 4);
    next(&["uninstalled"]);
    until(|| in_member2() == 0);
    next(&["condition met"]);
    assert_contains(
        &shell("flotilla get cm -l config=orders -C edge -o yaml"),
        "db.edge.example.com",
    );
    assert_eq!(blocks.next(), None);
}

/// Runs each block of a page, and waits until its output has all of that block's words.
fn follow_the_guide(page: &str, suggested: &[&str], outputs: &[&[&str]]) {
    let guide = fs::read_to_string(source(page)).unwrap();
    let blocks = Vec::from_iter(shell_blocks(&guide));
    assert_eq!(blocks.len(), outputs.len(), "{page}");
    let exports =
        Vec::from_iter(suggested.iter().copied().filter(|line| line.starts_with("export ")));
    let shell = |script: &str| run_script(&[&exports[..], &[script]].concat());
    for (block, expected) in blocks.into_iter().zip(outputs) {
        // A reader would run the last command again, too.
        let mut first = Some(shell(block));
        let read = || first.take().unwrap_or_else(|| shell(block.lines().last().unwrap()));
        until_it(read, |output| expected.iter().all(|words| output.contains(words)));
    }
}

fn take_the_rollout_tour(suggested: &[&str], tour: &[&str]) {
    let readme = fs::read_to_string(source("README.md")).unwrap();
    assert_contains(&readme, &tour[1..].join("\n"));
    let mut script =
        Vec::from_iter(suggested.iter().copied().filter(|line| line.starts_with("export ")));
    // On a busy machine, the example's deadline would be too short for the good version.
    let [long, short] = ["10m", "3s"].map(|deadline| {
        format!(r#"kubectl -n shop patch rp/web --type=merge -p '{{"spec":{{"progressDeadline":"{deadline}"}}}}'"#)
    });
    let (good, bad) = tour.split_at(4);
    script.extend([&good[..1], &[&long], &good[1..], &[&short], bad].concat());
    let output = run_script(&script);
    assert_contains_all(
        &output,
        &["revision 2 is complete", "it failed in member1, in the stage canary"],
    );
    let copies = Vec::from_iter(output.lines().filter(|line| line.contains("app=web")));
    assert!(copies.len() > 1 && copies.iter().all(|row| row.contains("nginx:1.28")), "{output}");
}

#[test]
fn the_demo_delivers_its_example_and_leaves_nothing_behind() {
    let mut command =
        flotilla_with("demo --horizontal-pod-autoscaler-sync-period=1s --bin-dir", bin_dir());
    command.env("TMPDIR", folder("demo")).env_remove("FLOTILLA_LOG");
    let mut demo = Daemon::start(command, &folder("demo").with_extension("log"));
    // The slow steps get a timeout each, since a loaded machine needs most of one to start five apiservers.
    for step in ["✓ Start", "✓ Register", "✓ Wait"] {
        demo.until_it_says(step);
    }
    let output = demo.until_it_says("Press Ctrl-C");
    assert_contains(&output, "nodes are simulated");
    let row_with =
        |cluster, words| output.lines().find(|line| line.contains(cluster) && line.contains(words));
    let row = row_with("edge", "Deployment shop/web").unwrap();
    assert!(row.contains("via http://127.0.0.1:") && row.ends_with("1/1"), "{row}");

    // A machine that stalls for as long as a Lease lasts has earned that one warning.
    let is_needless = |line: &str| line.contains("WARN") && !line.contains("may no longer lead");
    assert!(row_with("ship", "by its agent").is_some(), "{output}");
    assert!(!output.lines().any(is_needless), "{output}");

    let (suggested, rollout_tour) = output.split_once("Then ship").unwrap();
    let [suggested, rollout_tour] = [suggested, rollout_tour]
        .map(|text| Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("    "))));
    let tried = run_script(&suggested);
    assert_contains_all(&tried, &["successfully rolled out", "ADOPTION", "✓ cluster proxy"]);
    let hub = Cluster::new(Path::new(suggested[0].split_once('=').unwrap().1.trim_matches('\'')));
    let guide = fs::read_to_string(source("docs/getting-started.md")).unwrap();
    let tour =
        guide.split("\n## ").find(|section| section.starts_with("Place a workload")).unwrap();
    let blocks = shell_blocks(tour);
    let exports = suggested.iter().filter(|line| line.starts_with("export "));
    let tried = run_script(&Vec::from_iter(exports.copied().chain(blocks)));
    let expected = ["successfully rolled out", "registry.example/nginx:1.27", "Repaired"];
    assert_contains_all(&tried, &expected);

    follow_the_guide_to_applications(&hub, &suggested);
    let autoscaling: [&[&str]; 5] = [
        &["CLUSTER", "edge", "ship", "20m"],
        &["FederatedHPA api: 2 to 10 replicas", "edge: ", "ship: ", "proposes 8", "Pods = 0"],
        &["SuccessfulRescale", "New size: 3"],
        &["condition met"],
        &["api-", "edge-simulated", "ship-simulated", r#""value":"90""#],
    ];
    follow_the_guide("docs/autoscaling.md", &suggested, &autoscaling);
    let services: [&[&str]; 2] = [
        &["member1-invoices-", "ship-invoices-", "10."],
        &["derived-invoices", "imported-member1-invoices-"],
    ];
    follow_the_guide("docs/services.md", &suggested, &services);
    let search: [&[&str]; 3] = [
        &["edge", "ship", "Deployment", "image "],
        &["CLUSTER", "Running", "edge", "ship"],
        &["edge-simulated", "ship-simulated"],
    ];
    follow_the_guide("docs/search.md", &suggested, &search);
    take_the_rollout_tour(&suggested, &rollout_tour);

    let mut apply = hub.command("apply -f examples/");
    apply.current_dir(source(""));
    run(apply, "").ok();
    // `tools`, `operators` and `applications` use the folders.
    let names = |folder| {
        let entries = source(folder).read_dir().unwrap();
        BTreeSet::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()))
    };
    let others =
        Vec::from_iter(names("examples").into_iter().filter(|name| !name.ends_with(".yaml")));
    assert_eq!(others, ["chart", "database", "kustomize", "spark", "store"]);
    assert_eq!(Vec::from_iter(names("examples/database")), ["order.yaml", "platform.yaml"]);

    let children = demo.children();
    assert_eq!(children.len(), 15);
    assert!(demo.stop(Signal::INT).success());
    assert!(children.iter().all(|(pid, _)| Daemon::command_line(*pid).is_none()));
    assert_eq!(folder("demo").read_dir().unwrap().count(), 0);
}
