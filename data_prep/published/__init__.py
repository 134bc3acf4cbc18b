"""Published image sets, each converted from its publisher's layout to a `Listing`."""

from data_prep.dataset import Dataset
from data_prep.photos.build import photo_dataset
from data_prep.published import bar, domainbed, imagenet, style_bias, terra_incognita, wilds
from data_prep.published.releases import DownloadOptions, FixedSplitOptions, RootOptions

DATASETS: dict[str, Dataset] = {
    "pacs": photo_dataset(RootOptions, domainbed.PACS.find_and_list),
    "vlcs": photo_dataset(RootOptions, domainbed.VLCS.find_and_list),
    "office-home": photo_dataset(RootOptions, domainbed.OFFICE_HOME.find_and_list),
    "terra-incognita": photo_dataset(DownloadOptions, terra_incognita.list_terra_incognita),
    "domain-net": photo_dataset(DownloadOptions, domainbed.list_domain_net),
    "iwildcam": photo_dataset(wilds.WildsOptions, wilds.list_iwildcam),
    "fmow": photo_dataset(wilds.WildsOptions, wilds.list_fmow),
    "imagenet": photo_dataset(imagenet.ImageNetOptions, imagenet.list_imagenet),
    "style-bias": style_bias.STYLE_BIAS,
    "bar": photo_dataset(FixedSplitOptions, bar.list_bar),
}
