from .errors import ImmersionWarning
from . import penalties
from .immersion.project import project
