"""help(), IDEs and documentation tools evaluate the annotations of every public callable."""

import inspect
import typing

import pytest

import aqml

PUBLIC_NAMES = [*aqml.__all__, "AutoQMLClassifier", "AutoQMLRegressor"]


def list_public_functions():
    """Yield each exported function, and the constructor, methods and property getters of each exported class."""
    for name in PUBLIC_NAMES:
        exported = getattr(aqml, name)
        if not inspect.isclass(exported):
            yield name, exported
            continue
        for member_name, member in inspect.getmembers(exported):
            function = member.fget if isinstance(member, property) else member
            is_public = member_name == "__init__" or not member_name.startswith("_")
            if is_public and inspect.isroutine(function) and is_defined_in_aqml(function):
                yield f"{name}.{member_name}", function


def is_defined_in_aqml(function):
    return (getattr(function, "__module__", None) or "").startswith("aqml.")


PUBLIC_FUNCTIONS = dict(list_public_functions())


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_function_signature_and_type_hints_evaluate(name):
    parameters = inspect.signature(PUBLIC_FUNCTIONS[name]).parameters
    assert parameters.keys() - {"self"} <= typing.get_type_hints(PUBLIC_FUNCTIONS[name]).keys()


# Exceptions are omitted: they inherit a built-in constructor, which has no signature.
@pytest.mark.parametrize("name", [name for name in PUBLIC_NAMES if not name.endswith(("Error", "Warning"))])
def test_exported_callable_has_a_signature(name):
    assert inspect.signature(getattr(aqml, name)).parameters


def test_return_annotations_are_the_exported_classes():
    assert inspect.signature(aqml.find_model).return_annotation is aqml.Model
    assert inspect.signature(aqml.find_detector).return_annotation is aqml.Detector
