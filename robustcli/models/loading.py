"""Turn a model spec into a torch module."""

from torch import nn

from robustcli.errors import InputError, describe
from robustcli.importing import import_object


def load_model(source: object) -> nn.Module:
    """A module, from itself, a class or function that makes one, or a spec that names either."""
    label = source if isinstance(source, str) else "The model"
    found = import_object(source, "model") if isinstance(source, str) else source
    if not isinstance(found, nn.Module) and callable(found):
        try:
            found = found()
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{label} failed when called with no arguments ({describe(error)}). "
                "Name a function that builds the model and loads its weights."
            ) from error
    if not isinstance(found, nn.Module):
        raise InputError(
            f"{label} gives a {type(found).__name__}, not a torch.nn.Module. "
            "Name a module, or a class or function that returns one."
        )
    return found
