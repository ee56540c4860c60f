"""For an absl main of your own that behaves as the commands do."""

from bvwc_jax.cli.common import Arguments, require, run
from bvwc_jax.cli.outputs import spreadsheet_text
from bvwc_jax.configs.config_file import run_config_file
from bvwc_jax.configs.values import convert as convert_setting
from bvwc_jax.configs.values import flatten as flatten_config
from bvwc_jax.core.errors import suggestion
from bvwc_jax.host.files import check_writable, write_json, write_text

__all__ = ["Arguments", "require", "run", "suggestion"]
__all__ += ["convert_setting", "flatten_config", "run_config_file"]
__all__ += ["check_writable", "spreadsheet_text", "write_json", "write_text"]
