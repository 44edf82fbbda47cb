"""The options that several commands take."""

from typing import Annotated

import typer


def option(metavar: str, text: str, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


Model = Annotated[str, typer.Argument(metavar="MODEL", help="An MLflow URI, such as models:/pgcc@champion.")]
Hierarchy = Annotated[str | None, option("NAME|FILE", "bethesda, herlev, sipakmed, or a table of your classes.")]
GroupBy = Annotated[str | None, option("REGEX", "Finds the patient or slide in an image's path.")]
Scale = Annotated[float | None, option("NUMBER", "The µm per pixel of images that state none.")]
Data = Annotated[str | None, option("URI", "Annotated images or slides, or a tile store. Default: synthetic smears.")]
Format = Annotated[str | None, option("NAME", "Of the annotations, such as coco or qupath. Default: recognised.")]
HoldOut = Annotated[str | None, option("COLUMN=VALUE", "Test on these rows of the manifest, such as site=north.")]
FixLeaks = Annotated[bool, typer.Option("--fix-leaks", help="Move what is in two of your splits to the earlier one.")]
Labels = Annotated[str | None, option("FILE", "For classifiers: a corrected review.csv.")]
Add = Annotated[list[str] | None, option("FILE", "More cells to train on, such as a reviewed.csv. Repeatable.")]
Masks = Annotated[str | None, option("URI", "For slide-profile: images whose nuclei are outlined, or synthetic.")]
Slides = Annotated[str | None, option("URI", "Slides with diagnoses, to fit the grades to.")]
MinCells = Annotated[int | None, option("N", "Squamous cells in an adequate slide. Default: Bethesda's 5,000.")]
Settings = Annotated[list[str] | None, option("KEY=VALUE", "Change a setting. Repeatable.", "--set")]
Seed = Annotated[int, option("N", "Of training. The split does not depend on it.")]
Name = Annotated[str | None, option("MODEL_NAME", "In the registry. Default: the method's.")]
Out = Annotated[str | None, option("DIR", "For the report. Default: under runs/ in the storage.")]
Storage = Annotated[str | None, option("URI", "For splits, tiles, stages and studies. Default: CYTORAY_HOME.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Recipe = Annotated[
    str | None, option("NAME|FILE", "quick, best, large, paper or a YAML file. Default: large with GPUs, else quick.")
]
Workers = Annotated[int | None, option("N", "Default: one per GPU, else one per node or eight cores.")]
