import pytest

from cytoray.errors import UserError
from cytoray.methods import get_method
from cytoray.recipes import flatten, override, parse_settings, plain_settings
from cytoray.storage import digest
from cytoray.workflows.choose_recipe import DefaultRecipe, choose_recipe, recipe_file

PGCC = get_method("pgcc")


def test_settings_are_typed():
    changes = parse_settings(["phase_one.learning_rate=1e-4", "ccfs=false", "backbone.strides=4,8", "view.crop=null"])
    recipe = override(PGCC.recipes["quick"], changes)
    assert (recipe.phase_one.learning_rate, recipe.ccfs, recipe.backbone.strides) == (1e-4, False, (4, 8))
    assert recipe.view.crop is None


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("correction.treshold=0.9", "Did you mean correction.threshold"),
        ("momentum=0.9", "Did you mean correction.momentum"),
        ("correction.threshold=2", "from 0 to 1"),
        ("phase_one.steps=2.5", "whole number"),
        ("phase_one.learning_rate=.nan", "a number"),
        ("phase_one=3", "is a section"),
        ("ccfs=perhaps", "true or false"),
        ("ccfs", "key=value"),
    ],
)
def test_a_wrong_setting_is_explained(setting, message):
    with pytest.raises(UserError, match=message):
        override(PGCC.recipes["quick"], parse_settings([setting]))


def test_the_paper_recipe_has_the_papers_constants():
    flat = flatten(PGCC.recipes["paper"])
    assert [flat[f"balance.{name}"] for name in ("alpha", "beta", "gamma")] == [0.1, 0.4, 0.5]
    assert (flat["correction.threshold"], flat["correction.weight"]) == (0.95, 0.3)
    assert (flat["tiles.size"], flat["tiles.window"], flat["tiles.overlap"]) == (512, 2048, 128)


@pytest.mark.parametrize("name", PGCC.recipes)
def test_a_written_recipe_reads_back(name, tmp_path):
    (tmp_path / "recipe.yaml").write_bytes(recipe_file(PGCC.recipes[name]))
    assert choose_recipe(PGCC, str(tmp_path / "recipe.yaml"), {}, lambda: False) == (tmp_path.name, PGCC.recipes[name])


def test_the_default_recipe_follows_the_hardware():
    assert [choose_recipe(PGCC, None, {}, lambda gpus=gpus: gpus)[0] for gpus in (False, True)] == ["quick", "large"]


def test_a_recipe_that_was_stored_and_read_again_has_the_same_digest():
    recipe = get_method("pgcc").recipes["quick"]
    assert digest(override(recipe, plain_settings(recipe))) == digest(recipe)
    assert digest(override(recipe, {"phase_one.clip_norm": 10.5})) != digest(recipe)


def test_a_job_that_has_begun_keeps_its_default_recipe_until_it_ends(tmp_path):
    said = []

    def default(job, gpus):
        return DefaultRecipe(str(tmp_path), job, lambda: gpus, said.append)

    first = default("job", gpus=True)
    assert first.is_large()
    first.keep()
    assert not default("another job", gpus=False).is_large()
    assert default("job", gpus=False).is_large()
    assert said == ["This job began with the recipe large, and keeps it. To start anew, pass --recipe quick."]
    first.forget()
    assert not default("job", gpus=False).is_large()
