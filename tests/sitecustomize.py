"""Makes rigrec's use of a deprecated API an error in every process that a test starts, as pytest does in its own."""

import warnings

warnings.filterwarnings("error", category=DeprecationWarning, module="rigrec")
