from support.cli import recoup


def test_the_demo_names_each_fault_and_nothing_else(demo):
    serious = {
        (episode.index, finding.code)
        for episode in demo.report.episodes
        for finding in episode.findings
        if finding.severity != "info"
    }
    assert serious == {(planted.episode, planted.code) for planted in demo.planted}


def test_the_demo_leaves_a_folder_of_yours_alone(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    ran = recoup("demo", tmp_path)
    assert (ran.status, "not empty" in ran.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
