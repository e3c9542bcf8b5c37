//! The page and the letter agree with themselves.

use super::*;

fn collected() -> (Folder, Answer) {
    let (folder, source) = (Folder::of(&[]), fs::canonicalize("scenarios/collected").unwrap());
    assert!(folder.command("import -o site.toml").arg(source).status().unwrap().success());
    let answer =
        folder.run("check site.toml --markdown page.md --html page.html --letter letter.md");
    (folder, answer)
}

#[test]
fn two_commands_give_the_reference_sites_page_and_letter() {
    let (folder, answer) = collected();
    answer.gives(&["healthy"; 8].join(" ")).says("Targets: 2 impossible").omits("undecided");
    for row in answer.rows() {
        let doubted = ["unlikely", "impossible"].iter().any(|word| row["target_verdict"] == *word);
        assert!(!(doubted && row["meets_target"] == true), "{row}");
    }
    let html = folder.read("page.html");
    assert!(html.find("<svg").unwrap() < html.find("<table").unwrap());
    let page = folder.read("page.md");
    for word in ["could gain 27%", "spine", "cables", "leaves 1 of", "fabric.mtu"] {
        assert!(!page.contains(word), "{word}");
    }
    let advised = |line: &&str| line.contains("| Try ");
    for stopped in
        page.lines().filter_map(|line| line.strip_prefix("Stop tuning ")?.split(" (").next())
    {
        assert!(
            !page
                .lines()
                .filter(advised)
                .any(|line| stopped.split(", ").any(|case| line.contains(case)))
        );
    }
    let letter = unwrapped(&folder.read("letter.md"));
    for words in ["491.84", "76.54", "4 x 50 GB/s", "rails", "mlx5_4"] {
        assert!(letter.contains(words), "{words}: {letter}");
    }
    for internal in
        ["rails.count", "--set", "case 3", "NVLSTree", "channel", "extrapolated", "scenarios/"]
    {
        assert!(!letter.contains(internal), "{internal}: {letter}");
    }
}

#[test]
fn a_setting_that_was_tried_is_not_advised() {
    let (folder, _) = collected();
    let name = "NCCL_NCHANNELS_PER_NET_PEER";
    assert!(folder.read("page.md").contains(&format!("{name}=")));
    folder
        .run(&format!("check site.toml --markdown page.md --set library.tried=['{name}']"))
        .exits(1);
    assert!(!folder.read("page.md").contains(&format!("{name}=")));
}
