from .errors import ImmersionWarning
