"""The manual's examples against the real parser, recipes and signatures, and its links.

This also covers the commands within sentences, and those that test_manual.py cannot run.
"""

import ast
import importlib
import inspect
import re
import shlex

import pytest
import typer
import yaml

import cytoray
from cytoray.cli.app import app
from cytoray.methods import METHODS, get_method
from cytoray.recipes import is_recipe_file, override, parse_settings
from cytoray.tuning.space import read_space
from cytoray.workflows.choose_recipe import choose_recipe
from doc_helpers import PAGES, blocks, named_files, shell_lines, tokens
from helpers import ROOT

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
COMMANDS = typer.main.get_command(app)
TARGETS = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
NOT_SHIPPED = re.compile(r"\bcosine\b|margin\.yaml")  # The method that a page adds, whose own test runs its commands.


def inline(page):
    return [token.content for token in tokens(page) if token.type == "code_inline"]


def arguments_of(line):
    """What follows `cytoray`, also behind variables or `ray job submit`. None for another program's line."""
    words = shlex.split(line, comments=True)
    for place, word in enumerate(words):
        if job := re.fullmatch(r"jobs/(\w+)\.py", word):
            return [re.search(r'main\(\["([\w-]+)"', (ROOT / job[0]).read_text())[1], *words[place + 1 :]]
        if word == "cytoray" and (place == 0 or words[place - 1] == "--" or "=" in words[place - 1]):
            return words[place + 1 :]
    return None


def parsed(arguments, whole):
    """The command's name and its values. A mention in a sentence may leave out what is required, and use `N`."""
    command, name, values = COMMANDS, None, {}
    while True:
        context = command.context_class(command)
        given, rest, _ = command.make_parser(context).parse_args(list(arguments))
        values |= given
        if rest and hasattr(command, "commands"):
            name, command, arguments = name or rest[0], command.commands[rest[0]], rest[1:]
            continue
        assert not rest, f"{rest} is left over"
        if whole:
            command.make_context(name, list(arguments))
        return name, values


def check_recipe(method, recipe, settings):
    is_named = recipe and not is_recipe_file(recipe) and not recipe.isupper()
    choose_recipe(get_method(method), recipe if is_named else None, settings, lambda: False)


def check_command(line, whole, files):
    if not (arguments := arguments_of(line)):
        return
    name, values = parsed(arguments, whole)
    method, space = name if name in METHODS else None, values.get("space")
    if name == "tune" and space and not space.isupper():
        method = read_space(space).method
    if method:
        recipe = values.get("recipe")
        written = yaml.safe_load(files.get(recipe, "{}"))
        check_recipe(method, written.pop("base", recipe), written | parse_settings(values.get("settings") or []))


def some_recipe_takes(settings):
    for method in METHODS:
        try:
            return override(get_method(method).recipes["quick"], settings)
        except cytoray.UserError:
            continue
    return None


def check_python(source):
    """Binds each call of something that is imported from cytoray."""
    tree, known = ast.parse(source), {"cytoray": cytoray}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("cytoray"):
            known |= {each.name: getattr(importlib.import_module(node.module), each.name) for each in node.names}
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        first, *path = ast.unparse(call.func).split(".")
        if first not in known or not all(map(str.isidentifier, path)):
            continue
        function, keywords = known[first], {each.arg: each.value for each in call.keywords}
        for name in path:
            function = getattr(function, name)
        if None not in keywords and not any(isinstance(each, ast.Starred) for each in call.args):
            inspect.signature(function).bind(*call.args, **keywords)
        if path in (["train"], ["tune"]) and isinstance(call.args[0], ast.Constant):
            method = call.args[0].value if path == ["train"] else read_space(call.args[0].value).method
            recipe, settings = (ast.literal_eval(keywords.get(name, "None")) for name in ("recipe", "settings"))
            check_recipe(method, recipe, settings or {})


@every_page
def test_commands_parse(page):
    files = named_files(page)
    mentions = [code for code in inline(page) if re.match(r"cytoray |jobs/|ray job |make |python bench", code)]
    for line, whole in [*((line, True) for line in shell_lines(page)), *((code, False) for code in mentions)]:
        print(line)
        if not NOT_SHIPPED.search(line):
            check_command(line, whole, files)
        assert set(re.findall(r"^make ([\w-]+)", line)) <= set(TARGETS)
        assert all((ROOT / file).exists() for file in re.findall(r"\bbenchmarks/[\w/]+\.py", line))


@every_page
def test_settings_and_search_spaces_are_valid(page, tmp_path):
    for code in inline(page):
        for setting in re.findall(r"--set ([a-z][\w.]*=\S+)", code):
            # A capital or an ellipsis stands for any value, so only the name is checked.
            name, value = re.sub(r"=(N|…)$", "=1", setting).split("=", 1)
            assert some_recipe_takes(parse_settings([f"{name}={value}"])), code
    for block in blocks(page, "yaml"):
        written = yaml.safe_load(block)
        if "parameters" not in written:
            assert written.pop("base", "quick") in get_method("pgcc").recipes
            assert some_recipe_takes(written), block
        elif not NOT_SHIPPED.search(block):
            (tmp_path / "space.yaml").write_text(block)
            assert read_space(str(tmp_path / "space.yaml")).parameters


@every_page
def test_python_calls_fit_their_functions(page):
    for source in [*blocks(page, "python"), *(code for code in inline(page) if re.match(r"cytoray\.\w+\(", code))]:
        check_python(source)
    names = {code.removeprefix("cytoray.") for code in inline(page) if re.fullmatch(r"cytoray\.[A-Z]\w+", code)}
    assert names <= set(dir(cytoray))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))
    parts = (target.partition("#") for target in targets if target and "://" not in target)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


@every_page
def test_links_lead_somewhere(page):
    assert not [
        (file, anchor) for file, anchor in links(page) if not file.exists() or (anchor and anchor not in anchors(file))
    ]


def test_the_readme_links_every_page():
    assert not set(PAGES[1:]) - {file for file, _ in links(PAGES[0])}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cytoray trian", "trian"),
        ("cytoray screen models:/pgcc/1 slides/", "(?i)missing"),
        ("cytoray stages prune --older 3d", "--older"),
        ("ray job submit -- jobs/slide_profile.py --set ccfs=false", "no setting ccfs"),
        ("A=1 cytoray pgcc --recipe quik", "no recipe quik"),
        ("jobs/tune.py pgcc_treshold", "no search space"),
    ],
)
def test_a_wrong_command_would_be_noticed(line, message):
    with pytest.raises(Exception, match=message):
        check_command(line, True, {})


def test_a_wrong_call_would_be_noticed():
    with pytest.raises(TypeError, match="epochs"):
        check_python("cytoray.train('pgcc', epochs=3)")
