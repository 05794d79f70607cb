"""`report`, `export` and `dashboard`"""

import sys
from argparse import Namespace

from nemo_tune.cli import DONE
from nemo_tune.spec import read
from nemo_tune.spec.reading import read_for_results
from nemo_tune.storage import read_study


def report(arguments: Namespace) -> int:
    from nemo_tune.reports.bill import priced
    from nemo_tune.reports.page import write_report

    spec = read_for_results(arguments.study, arguments.set)
    write_report(priced(read_study(spec), spec), path := spec.output_folder / "report.html")
    print(path)
    return DONE


def export(arguments: Namespace) -> int:
    from nemo_tune.reports.export import export, notes_beside

    spec = read(arguments.study, arguments.set)
    sys.stdout.write(export(study := read_study(spec), spec, arguments.format))
    sys.stderr.writelines(f"{note}\n" for note in notes_beside(study, spec, arguments.format))
    return DONE


def dashboard(arguments: Namespace) -> int:
    from nemo_tune.reports.dashboard import serve

    serve(read_for_results(arguments.study, arguments.set), arguments.port)
    return DONE
