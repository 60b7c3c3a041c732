def test_a_healthy_lane_passes(workspace):
    workspace.script()
    done = workspace.run("--repeat", 3, "--json")
    assert done.status == 0, done.stderr
    assert done.json["metrics"]["accepted_outputs"] == 3
