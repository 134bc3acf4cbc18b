import json

import pytest
from test_published import MINIATURE, PACS_DOMAINS, draw, draw_domains, load, samples, trained

import data_prep
from data_prep import InputError

pytestmark = MINIATURE
DOMAINS = {
    "pacs": PACS_DOMAINS,
    "vlcs": ("Caltech101", "LabelMe", "SUN09", "VOC2007"),
    "office-home": ("Art", "Clipart", "Product", "Real World"),
    "terra-incognita": ("location_100", "location_38", "location_43", "location_46"),
    "domain-net": ("clipart", "infograph", "painting", "quickdraw", "real", "sketch"),
}
# The "out" images that DomainBed's own code (commit b93c22a) gave on this miniature, by trial seed.
HELD_OUT = {
    0: "Art/TV/B.png,Art/TV/a.jpg,Clipart/TV/10.jpg,Clipart/Table/10.jpg,"
    "Product/TV/a.jpg,Product/Table/0/z.jpg,Real World/TV/B.png,Real World/Table/9.jpg",
    1: "Art/TV/a.jpg,Art/Table/B.png,Clipart/Table/10.jpg,Clipart/Table/a.jpg,"
    "Product/TV/10.jpg,Product/TV/9.jpg,Real World/TV/0/z.jpg,Real World/Table/0/z.jpg",
    2: "Art/TV/9.jpg,Art/Table/9.jpg,Clipart/TV/B.png,Clipart/Table/10.jpg,"
    "Product/TV/a.jpg,Product/Table/10.jpg,Real World/TV/10.jpg,Real World/TV/a.jpg",
}


def everything(data):
    splits = [*data.splits.values(), *data.further.values()]
    return sorted(pair for split in splits for pair in samples(data, split).items())


@pytest.mark.parametrize("name", DOMAINS)
def test_each_set_loads_and_trains(name, tmp_path):
    domains = DOMAINS[name]
    data = load(name, root=draw_domains(tmp_path, domains), test_domain=domains[1])
    assert (data.name, data.domains, data.classes) == (name, domains, ("cat", "dog"))
    assert (len(data.train), len(data.test)) == (5 * (len(domains) - 1), 5)
    assert data.test.domains.unique().tolist() == [1]
    assert set(trained(data).result["domain_accuracy"]) == set(domains)


@pytest.mark.parametrize("seed", HELD_OUT)
def test_the_splits_are_domainbeds(seed, tmp_path):
    files = ("10.jpg", "9.jpg", "B.png", "a.jpg", "0/z.jpg", "c.gif")
    draw_domains(tmp_path, DOMAINS["office-home"], ("TV", "Table"), files)
    data = load("office-home", root=tmp_path, data_seed=seed)
    expected = HELD_OUT[seed].split(",")
    assert data.classes == ("TV", "Table")
    assert sorted(samples(data, data.validation)) == expected[:6]
    assert sorted(samples(data, data.further["ood_validation"])) == expected[6:]
    assert (len(data.train), len(data.test)) == (24, 8)


def test_real_world_may_be_spelled_without_its_space(tmp_path):
    draw_domains(tmp_path, ("Art", "Clipart", "Product", "Real_World"))
    (tmp_path / "ImageInfo.csv").write_text("not an image", encoding="utf-8")
    draw(tmp_path, ["Art/cat/.ipynb_checkpoints/1.jpg"])
    data = load("office-home", root=tmp_path, test_domain="real world")
    assert data.options["test_domain"] == "Real World"
    assert len(everything(data)) == 24


@pytest.mark.parametrize("domains", [PACS_DOMAINS[:3], (*PACS_DOMAINS, "clipart"), DOMAINS["vlcs"]])
def test_other_domains_are_an_error(domains, tmp_path):
    with pytest.raises(InputError, match="Its domains are art_painting, cartoon, photo, sketch") as caught:
        load("pacs", root=draw_domains(tmp_path, domains))
    assert f"it has the domains {', '.join(sorted(domains))}." in str(caught.value)


def test_other_counts_are_a_warning_with_both_numbers(tmp_path):
    with pytest.warns(match=r"24 images in 2 classes.*9,991 in 7"):
        load("pacs", root=draw_domains(tmp_path, PACS_DOMAINS))


def test_a_class_that_a_domain_lacks_shifts_no_label(tmp_path):
    draw_domains(tmp_path, PACS_DOMAINS[:3], ("cat", "dog", "fox"))
    data = load("pacs", root=draw_domains(tmp_path, PACS_DOMAINS[3:], ("cat", "fox")))
    assert all(path.split("/")[1] == label for path, label in everything(data))


def test_listed_duplicates_split_as_if_deleted(tmp_path):
    draw_domains(tmp_path, DOMAINS["domain-net"])
    with pytest.warns(match="save https://.*domain_net_duplicates.txt in"):
        assert len(everything(load("domain-net", root=tmp_path))) == 36
    duplicates = ["clipart/cat/1.jpg", "real/dog/2.jpg"]
    (tmp_path / "domain_net_duplicates.txt").write_text(
        "\r\n".join([*duplicates, "real/dog/gone.jpg"]), encoding="utf-8"
    )
    listed = load("domain-net", root=tmp_path)
    assert listed.findings.record()["skipped"]["on DomainBed's list of duplicates"] == 2
    for name in [*duplicates, "domain_net_duplicates.txt"]:
        (tmp_path / name).unlink()
    deleted = load("domain-net", root=tmp_path)
    assert len(everything(listed)) == 34
    assert samples(listed, listed.train) == samples(deleted, deleted.train)


def caltech_camera_traps(root):
    """Five pictures a camera, one in each file of annotations; gives what DomainBed would copy where."""
    names = {1: "opossum", 3: "raccoon", 34: "deer"}
    species = {"train": [1], "cis_val": [3], "cis_test": [1, 1], "trans_val": [1, 3], "trans_test": [34]}
    (root / "eccv_18_annotation_files").mkdir(parents=True)
    copies = set()
    for part, ids in species.items():
        images = [
            {"id": f"{part}-{camera}", "file_name": f"{part}-{camera}.jpg", "location": camera}
            for camera in (38, 43, 46, 100, 120)
        ]
        content = {
            "images": images,
            "annotations": [{"image_id": image["id"], "category_id": one} for image in images for one in ids],
            "categories": [{"id": one, "name": name} for one, name in names.items()],
        }
        (root / "eccv_18_annotation_files" / f"{part}_annotations.json").write_text(
            json.dumps(content), encoding="utf-8"
        )
        draw(root / "eccv_18_all_images_sm", [image["file_name"] for image in images])
        copies |= {
            f"location_{image['location']}/{names[one]}/{image['file_name']}"
            for image in images[:4]
            for one in set(ids) - {34}
        }
    return copies


def test_camera_traps_as_published_equal_the_folders_made_from_them(tmp_path):
    raw, prepared = tmp_path / "raw", tmp_path / "prepared"
    for copy in caltech_camera_traps(raw):
        (prepared / copy).parent.mkdir(parents=True, exist_ok=True)
        (prepared / copy).write_bytes((raw / "eccv_18_all_images_sm" / copy.split("/")[2]).read_bytes())
    counts = data_prep.inspect("terra-incognita", root=raw, image_size=16).as_dict()["counts"]
    assert counts == {domain: {"opossum": 3, "raccoon": 2} for domain in DOMAINS["terra-incognita"]}
    first, second = (load("terra-incognita", root=root, data_seed=3) for root in (raw, prepared))
    assert first.fingerprint() == second.fingerprint()


@pytest.mark.parametrize("content", ['{"images": [', '{"images": []}', "[]"])
def test_damaged_annotations_are_named(content, tmp_path):
    caltech_camera_traps(tmp_path)
    (tmp_path / "eccv_18_annotation_files" / "cis_val_annotations.json").write_text(content, encoding="utf-8")
    with pytest.raises(InputError, match=r"cis_val_annotations\.json is not as expected"):
        load("terra-incognita", root=tmp_path)
