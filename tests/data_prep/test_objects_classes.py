import pytest

from data_prep.objects.options import CLASSES, ObjectOptions, SceneOptions
from data_prep.support.errors import InputError

LISTED = "person,giraffe,truck,cup,airplane,horse,elephant,umbrella,zebra,train"


@pytest.mark.parametrize("options", [ObjectOptions, SceneOptions])
def test_sfps_classes_are_the_same_data_as_their_list(options):
    assert options(classes="SFP") == options(classes=LISTED)
    assert len({*options(classes="sfp").classes} & {*CLASSES}) == 5


def test_they_have_no_stand_ins():
    with pytest.raises(InputError, match="classes=sfp needs objects=coco"):
        ObjectOptions(classes="sfp", objects="stand-in")
