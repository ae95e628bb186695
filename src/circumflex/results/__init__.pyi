from . import adjusting as adjusting
from . import coefficients as coefficients
from . import estimator as estimator
from . import explanation as explanation
from . import refitting as refitting
from . import saving as saving
from . import validating as validating
