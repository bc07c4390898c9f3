# For users: docs/api.md.
from .errors import MornError as MornError
from .extraction.run import extract as extract
from .features.encoder import Encoder as Encoder
from .features.encoder import EncoderSettings as EncoderSettings
from .features.kinds import FeatureKind as FeatureKind
from .media.inputs import Framing as Framing
from .media.inputs import Pictures as Pictures
from .media.inputs import Sound as Sound
from .store.reader import Store as Store
from .store.reader import open_store as open_store

# isort: split
# For stage two, which may import nothing else from the subpackages.
from .datasets import given as given
from .datasets import is_published_benchmark as is_published_benchmark
from .datasets import is_published_split as is_published_split
from .datasets.listing import SPLITS as SPLITS
from .datasets.names import TEMPLATES as TEMPLATES
from .datasets.names import match_key as match_key
from .extraction.cache import ClipFeatures as ClipFeatures
from .extraction.cache import FeatureCache as FeatureCache
from .extraction.recordings import Recordings as Recordings
from .extraction.timeline import Timeline as Timeline
from .extraction.tunable import TunableEncoder as TunableEncoder
from .features.choice import FeatureChoice as FeatureChoice
from .features.kinds import FRAME_KINDS as FRAME_KINDS
from .features.specs import FeatureSet as FeatureSet
from .features.tuned import RUN_INFO as RUN_INFO
from .features.tuned import TUNED_WEIGHTS as TUNED_WEIGHTS
from .media.jobs import Extent as Extent
from .media.previews import decode_previews as decode_previews
from .media.previews import to_strip as to_strip
from .media.source import Source as Source
from .media.source import is_stills as is_stills
