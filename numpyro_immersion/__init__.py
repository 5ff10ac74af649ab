from .errors import ImmersionWarning
from . import datasets, penalties
from .immersion.project import project
from . import selective
