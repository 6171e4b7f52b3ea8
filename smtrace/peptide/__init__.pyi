from .figure import plot_check as plot_check
from .files import read as read
from .fitting import fit as fit
from .likelihood import log_likelihood as log_likelihood
from .nuts import model as model
from .simulation import simulate as simulate
from .summaries import params as params
from .summaries import summary as summary
