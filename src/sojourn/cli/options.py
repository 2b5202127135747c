"""Options that several commands share."""

import logging
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from sojourn.core.durations import parse_duration
from sojourn.core.errors import InputError
from sojourn.execution.settings import DEFAULT_WAIT, Cluster

_WORKSPACE_OPTION = typer.Option(
    "--workspace",
    "-w",
    envvar="SOJOURN_WORKSPACE",
    metavar="DIRECTORY|URL",
    help="The workspace: a directory or a postgresql:// URL.",
    show_default=False,
)
WorkspaceOption = Annotated[str, _WORKSPACE_OPTION]
OptionalWorkspaceOption = Annotated[str | None, _WORKSPACE_OPTION]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
UserArgument = Annotated[str, typer.Argument(help="The user's id.")]
OptionalUserArgument = Annotated[str | None, typer.Argument(help="The user's id. [default: all users]")]
OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", help="Write a .csv, .parquet, .geojson or .geoparquet file.")
]
PartitionedOutputOption = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        help="Write a .csv, .parquet, .geojson or .geoparquet file. "
        "A path without a suffix becomes a directory of Parquet files.",
    ),
]
PortOption = Annotated[int, typer.Option(min=0, max=65535, help="The port. 0 selects a free port.")]
PlotOption = Annotated[Path | None, typer.Option(help="Plot the result to a .png, .svg or .pdf file.")]
SeedOption = Annotated[int, typer.Option(min=0, help="The random seed.")]

SplitOption = Annotated[
    str, typer.Option(help="time tests on the latest visits, and last on each user's last visit.")
]
TestShareOption = Annotated[float, typer.Option(help="The share of test visits in a split by time.")]
MaxTargetsOption = Annotated[
    int, typer.Option(help="The maximum number of test visits. A larger test set is sampled.")
]

SettingsOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A model setting, such as dimension=64."),
]
PresetOption = Annotated[str | None, typer.Option(help="The preset of SSTP's settings: default or paper.")]
DeviceOption = Annotated[
    str | None, typer.Option(help="The device of neural models: cpu or cuda. [default: cuda if available]")
]

WindowOption = Annotated[
    str | None,
    typer.Option(
        metavar="DAYS", help="The period that pin candidates come from, such as 28 or 4w. [default: 60]"
    ),
]
LagOption = Annotated[
    str | None,
    typer.Option(metavar="DAYS", help="The delay before the control period of pins. [default: 14]"),
]
ControlOption = Annotated[
    str | None,
    typer.Option(metavar="DAYS", help="The period in which a return to a pin counts. [default: 30]"),
]
BetaOption = Annotated[
    float | None, typer.Option(help="The beta of F-beta. A higher value gives more pins. [default: 0.5]")
]

TimezoneOption = Annotated[
    str | None,
    typer.Option(
        help="The zone of times without one: UTC, local (by coordinates), or a name like Europe/Paris."
    ),
]
ColumnsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="OURS=YOURS", help="Map a column to its name in the file, such as user=device."
    ),
]
DateOrderOption = Annotated[
    str | None, typer.Option(help="The order of dates such as 01/02/2024: dmy, mdy or ymd.")
]
EncodingOption = Annotated[
    str | None, typer.Option(help="The encoding of text files that are not UTF-8, such as cp1252 or utf-16.")
]
FileUserOption = Annotated[str | None, typer.Option(help="The user id for files without a user column.")]


@dataclass
class ClusterOptionGroup:
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None
    shared_folder: Annotated[
        Path | None,
        typer.Option(
            envvar="SOJOURN_SHARED_FOLDER",
            metavar="DIRECTORY",
            help="A directory that the workers can also access. "
            "[default: the current directory; on loopback, the temporary directory]",
        ),
    ] = None
    wait: Annotated[
        str,
        typer.Option(
            "--cluster-wait",
            metavar="DURATION",
            help="The timeout while the cluster has no worker. The default unit is seconds.",
        ),
    ] = DEFAULT_WAIT

    def configure_cluster(self) -> Cluster | None:
        """Return the cluster, if any, and configure logging and signals for a Dask client."""
        wait = parse_duration(self.wait, "--cluster-wait", default_unit="s")
        if self.cluster is None:
            return None
        logging.disable()  # Dask logs tracebacks of errors that the command reports in one line.
        # Exit through `SystemExit`, so that temporary directories are removed.
        signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
        return Cluster(self.cluster, shared_folder=self.shared_folder, wait=wait)


def parse_column_options(pairs: list[str] | None) -> dict[str, str]:
    from sojourn.io.options import parse_column_mapping

    return parse_column_mapping(pairs or ())


def parse_settings(pairs: list[str] | None, **named_settings: Any) -> dict[str, Any]:
    """Merge the NAME=VALUE pairs of --set with those named settings that are not None."""
    settings = {}
    for pair in pairs or ():
        name, separator, value = pair.partition("=")
        if not separator:
            raise InputError(f"--set takes NAME=VALUE, such as dimension=64, not '{pair}'.")
        settings[name.strip().lower()] = value
    return settings | {name: value for name, value in named_settings.items() if value is not None}
