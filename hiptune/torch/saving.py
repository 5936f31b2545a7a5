"""Makes saving and loading refuse where they would give a wrong model."""

from functools import partial
from typing import Any, NoReturn

from torch import nn

from hiptune.model.errors import HiptuneError


def refuse(module: nn.Module, why: str) -> None:
    """`state_dict`, and so `save_pretrained`, then raises for any model that holds the module. `why` is a sentence."""
    module.register_state_dict_pre_hook(partial(_refused, f"This optimized model cannot be saved. {why}"))


def refuse_loading(module: nn.Module, why: str) -> None:
    module.register_load_state_dict_pre_hook(partial(_refused, f"This optimized model cannot load a state. {why}"))


def _refused(detail: str, *_: Any) -> NoReturn:
    raise HiptuneError(detail, "unsupported")
