"""One recipe a paper."""

import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING

from lungbook.errors import InputError

if TYPE_CHECKING:
    from lungbook.papers.recipe import Recipe

PAPERS = ("spx-gnn", "glcm-sage", "shallow-cnn", "light-cnn", "vitgnn")  # on the scoreboard

# Any other module here is a recipe too, named like its file, unless that name ends in "recipe".
_MODULES = [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]
RECIPES = (*PAPERS, *(name for name in _MODULES if not (name in PAPERS or name.endswith("recipe"))))


def recipe_class(paper: str) -> type["Recipe"]:
    if paper not in RECIPES:
        raise InputError(f"no paper is called {paper!r}; choose from {', '.join(RECIPES)}")
    module = import_module(f"{__name__}.{paper.replace('-', '_')}")
    for value in vars(module).values():
        if isinstance(value, type) and vars(value).get("name") == paper:
            return value
    raise InputError(f"{module.__file__} needs a recipe class with name = {paper!r}")
