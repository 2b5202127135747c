"""The examples in the docstrings of `Workspace` run in order, on one simulated city."""

import doctest
import inspect

import sojourn


def test_each_method_has_an_example_that_prints_its_expected_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    city = sojourn.simulate_city(people=20, phones=1, days=21, venues=100)
    city.visits.select("user", "place", "time").write_csv("checkins.csv")
    methods = {
        name: member
        for name, member in vars(sojourn.Workspace).items()
        if inspect.isfunction(member) and not name.startswith("_") and name != "get_data_version"
    }
    runner = doctest.DocTestRunner()
    with sojourn.open("city") as workspace:
        workspace.add(city)
        for task, model in (("next", "frequent"), ("services", "congenial"), ("pins", "decay")):
            workspace.train(task, model=model)
        for name, function in (methods | {"open": sojourn.open}).items():
            example_globals = {"sojourn": sojourn, "workspace": workspace}
            example = doctest.DocTestParser().get_doctest(
                inspect.getdoc(function), example_globals, name, None, 0
            )
            assert example.examples, f"{name} has no example."
            runner.run(example)
    assert runner.failures == 0
