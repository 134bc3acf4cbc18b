from evil_lib.sweeps.loader import Loader as Loader
