from . import peptide as peptide
from . import plot as plot
from .io.reader import read as read
from .io.results import load as load
from .io.results import save as save
from .io.traces import as_traces as as_traces
from .io.traces import select_traces as select_traces
