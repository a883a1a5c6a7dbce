"""What find, fit, refit and detect share: converting their flags to a search's keywords, and running it."""

from collections.abc import Callable, Mapping
from typing import Any

from aqml.api.finder import SearchResult
from aqml.cli import data_flags, flags, output
from aqml.cli.detach import create_submit_callback

_NAME_LISTS = ("families", "embeddings", "layers", "readouts")


def run_search_command(search: Callable[..., SearchResult[Any]], arguments: Mapping[str, Any]) -> None:
    """`arguments` are a command's, by parameter name. Those that are not handled here go to `search`."""
    # Unset flags are omitted, so that a warm start or a refit inherits their values.
    options = {name: value for name, value in arguments.items() if value is not None and value is not False}
    file, output_path = options.pop("file"), options.pop("output_path", None)
    server, token = options.pop("server", None), options.pop("token", None)
    force, as_json, quiet, detach, no_tiling = (
        options.pop(name, False) for name in ("force", "as_json", "quiet", "detach", "no_tiling")
    )
    if output_path:
        output.validate_output_path(output_path, force, file)
    converters: dict[str, Callable[[Any], Any]] = dict.fromkeys(_NAME_LISTS, flags.split_names) | {
        "coupling_map": flags.parse_coupling_map,
        "warm_start": lambda text: data_flags.load_warm_start(text, server, token),
    }
    options |= {name: convert(options[name]) for name, convert in converters.items() if name in options}
    if no_tiling:
        options["tiling"] = False
    on_submit = create_submit_callback(detach, server, token, output_path, as_json)
    result = search(file, server=server, token=token, verbose=not quiet, on_submit=on_submit, **options)
    output.handle_search_result(result, output_path, as_json, server)
