"""The API pages show every public name, and the examples in docstrings run."""

import pydoc
import re
import runpy
import textwrap
from pathlib import Path

import griffe
import pytest

from tickwise import cells, synapses

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^ *```python\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
SOURCES = {path: path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("src/**/*.py"))}


@pytest.fixture(scope="module")
def site():
    extension = runpy.run_path(str(ROOT / "docs/api_extension.py"))
    extensions = griffe.load_extensions(extension["ApiExtension"]())
    package = griffe.load("tickwise", search_paths=[ROOT / "src"], extensions=extensions)
    return package, extension["shown"](package), extension["MEMBERS"]


def modules_under(module):
    yield module
    for member in module.members.values():
        if not member.is_alias and member.is_module:
            yield from modules_under(member)


def test_every_public_name_is_on_a_page_with_a_docstring(site):
    package, shown, _ = site
    # These two are outside `__all__`, since they need an extra.
    public = [package["read_nir"], package["write_nir"]]
    public += [package["nn"][name] for name in pytest.importorskip("tickwise.nn").__all__]
    for module in modules_under(package):
        if not module.path.startswith("tickwise.runtime"):
            public += [module[name] for name in module.exports or ()]
    targets = {found.path for found in shown.values()}
    missing = [found.path for found in public if not found.is_module and found.canonical_path not in targets]
    assert len(public) > 200
    assert not missing, "give each a docstring, and a line in docs/api"


def test_every_listed_member_has_a_docstring(site):
    _, shown, members = site
    classes = {
        kind.name: kind for found in shown.values() if found.is_class for kind in (found, *found.mro())
    }
    for name, listed in members.items():
        assert all(classes[name].members[member].docstring for member in listed.split()), name


def test_a_model_shows_its_parameters_with_their_defaults(site):
    _, shown, _ = site
    assert shown["tickwise.cells.glif_psc"].parameters["asc_decay"].default == "[0.003, 0.1]"
    assert shown["tickwise.synapses.stdp_synapse"].parameters["Wmax"].default == "100.0"


def test_help_shows_what_the_site_shows_of_a_model(site):
    _, shown, _ = site
    for package in (cells, synapses):
        for name, model in vars(package).items():
            if hasattr(model, "defaults"):
                # The site turns names into links, whose targets are left out here.
                summary = shown[f"{package.__name__}.{name}"].docstring.value
                words = re.findall(r"[A-Za-z]{4,}", re.sub(r"\]\[.*?\]|\[\*.*?\)", "", summary))
                text = pydoc.render_doc(model, renderer=pydoc.plaintext)
                assert words, name
                assert all(word in text for word in words), name
    assert "leaky(beta=0.9, threshold=1.0," in cells.leaky.__doc__
    assert "Wmax=100.0" in synapses.stdp_synapse.__doc__
    assert type(cells.leaky).__doc__.startswith("A neuron model.")


def test_help_shows_your_own_cell_even_under_a_built_in_name():
    @cells.cell_model(parameters={"gain": 2.0}, state={"v": 0.0})
    def leaky(p, s, i):
        """Forgets at once."""
        return {"v": p.gain * i.current}, cells.ops.spike(s.v - 1.0)

    assert leaky.__doc__ == "leaky(gain=2.0)\n\nForgets at once."


@pytest.mark.parametrize(
    "path",
    [path for path, text in SOURCES.items() if EXAMPLE.search(text)],
    ids=lambda path: ".".join(path.relative_to(ROOT / "src/tickwise").with_suffix("").parts),
)
def test_the_examples_of_a_module_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in EXAMPLE.finditer(SOURCES[path]):
        # Blank lines in front make a traceback point at the line of the file.
        source = "\n" * SOURCES[path].count("\n", 0, example.start(1)) + textwrap.dedent(example[1])
        exec(compile(source, str(path), "exec"), {"__name__": "__main__"})
