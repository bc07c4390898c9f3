"""`help()` is a manual, and docs/api.md is made from it."""

import inspect

import docstring_parser
import pytest

from docs import make_api
from morn.heads import train
from morn.heads.runs.config import TrainConfig


@pytest.mark.parametrize(
    ("name", "thing"), make_api.public_callables(), ids=[name for name, _ in make_api.public_callables()]
)
def test_every_parameter_is_explained(name, thing):
    parsed = docstring_parser.parse(thing.__doc__, docstring_parser.Style.GOOGLE)
    explained = [
        param.arg_name.lstrip("*") for param in parsed.params if param.args[0] == "param" and param.description
    ]
    assert parsed.short_description and explained == list(make_api.signature_of(thing).parameters)


def test_train_names_every_setting_of_the_trainer():
    assert TrainConfig.model_fields.keys() <= inspect.signature(train).parameters.keys()


def test_the_reference_is_up_to_date():
    assert make_api.PAGE.read_text(encoding="utf-8") == make_api.render(), "run: make docs"
