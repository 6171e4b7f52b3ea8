from . import examples as examples
from .launch import serve_app as serve_app
from .launch import view as view
