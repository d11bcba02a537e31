"""Running a notebook in this process, which saves a kernel's imports, and moving its widgets."""

import re

import nbformat

from mgce.studies.execute import notebooks
from mgce.viz.widgets import Explorer


def notebook_file(number):
    return notebooks()[number - 1]


def tagged(cell, tag):
    return tag in cell.metadata.get("tags", [])


def code_cells(file):
    return [cell for cell in nbformat.read(file, 4).cells if cell.cell_type == "code"]


def run_cells(cells, parameters, variables):
    for cell in cells:
        exec(cell.source, variables)
        if tagged(cell, "parameters"):
            variables |= parameters


def call_answers(variables):
    """The last first, so that none can lean on the one before."""
    for name in reversed([name for name in variables if re.fullmatch(r"answer_\d+", name)]):
        variables[name]()


def run_all(file, parameters):
    """A notebook's variables, after Run All and then each answer."""
    variables = {"__name__": "__main__"}
    run_cells(code_cells(file), parameters, variables)
    call_answers(variables)
    return variables


def use_widgets(variables):
    """Moves each control to both of its ends, which lets an exception through. Returns the number of widgets."""
    widgets = [value for value in variables.values() if isinstance(value, Explorer)]
    for widget in widgets:
        pictures = {bytes(widget.picture.value)}
        for control in widget.controls.values():
            if hasattr(control, "options"):
                for end in (0, len(control.options) - 1):
                    control.index = end
                    pictures.add(bytes(widget.picture.value))
            else:
                control.value = not control.value
                pictures.add(bytes(widget.picture.value))
        assert len(pictures) > 1
    return len(widgets)
