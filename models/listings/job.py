"""Trains a listings model, and scores listings with one."""

from dataclasses import asdict

import numpy as np
import polars as pl
import torch
from torch import Tensor

from models.common.job import JobContext
from models.common.monthly import FloatArray
from models.common.region_graph import RegionGraph, build_region_graph, lookup_coordinates
from models.common.spatial_layers import SpatialArchitecture
from models.common.trainer import TrainingSchedule, fit_network
from models.listings.dataset import ListingDataset, compute_region_features
from models.listings.evaluation import evaluate_holdout
from models.listings.features import EncodedListings, ListingEncoder, parse_non_negative, select_input_columns
from models.listings.network import LinkFunction, ListingNetwork
from models.registry.artifact import Model
from streams.common.errors import DataError, InsufficientDataError, StateError

MODEL_FORMAT = "cobuy listings 1"
WEIGHT_PREFIX = "network."  # of the arrays that hold the network's state dict
SCHEDULE = TrainingSchedule(epochs=30, learning_rate=0.004, weight_decay=0.1, early_stopping_epochs=4)
MIN_LISTING_COUNT = 50
HOLDOUT_FRACTION = 0.1
FOLD_COUNT = 5  # a training listing's region features come from the other folds, so they exclude its own target
NEIGHBOR_COUNT = 8
NO_REGIONS = pl.DataFrame(schema={"region": pl.String, "latitude": pl.Float64, "longitude": pl.Float64})
DEFAULT_ARCHITECTURE = SpatialArchitecture()


def train_model(
    table: pl.DataFrame,
    target_column: str,
    context: JobContext,
    regions: pl.DataFrame = NO_REGIONS,
    architecture: SpatialArchitecture = DEFAULT_ARCHITECTURE,
) -> Model:
    """Train on the rows of `table` that have a target: a probability if no value exceeds 1, and otherwise a count."""
    listings, targets = _split_targets(table, target_column)
    encoder = ListingEncoder.from_listings(listings, regions["region"])
    encoded, rng = encoder.encode_listings(listings), np.random.default_rng(context.seed)
    shape = len(encoder.regions) + 1, len(encoder.categories) + 1
    holdout_rows, training_rows = np.split(rng.permutation(len(targets)), [round(HOLDOUT_FRACTION * len(targets))])
    folds = np.full(len(targets), FOLD_COUNT)  # the holdout is an extra fold that no region features include
    folds[training_rows] = np.arange(len(training_rows)) % FOLD_COUNT
    fold_features = [
        compute_region_features(encoded, targets, (folds != fold) & (folds < FOLD_COUNT), shape)
        for fold in range(FOLD_COUNT + 1)
    ]
    region_features = np.concatenate(fold_features, 1)
    dataset = ListingDataset(encoded, region_features, folds * shape[1] + encoded.categories, context.device)

    graph = _build_graph(encoded, lookup_coordinates(encoder.regions, regions), shape)
    neighbor_indices, log_weights = map(torch.from_numpy, graph)
    torch.manual_seed(context.seed)
    network = ListingNetwork(
        architecture, neighbor_indices, log_weights, len(encoder.tokens), region_features.shape[-1]
    )
    link = LinkFunction(float(targets[training_rows].mean()), is_probability=bool(targets.max() <= 1))
    target_tensor = torch.tensor(targets, dtype=torch.float32, device=context.device)

    def compute_loss(batch: Tensor) -> Tensor:
        return (link.compute_losses(dataset.apply_network(network, batch), target_tensor[batch]) * (batch >= 0)).mean()

    def compute_holdout_loss() -> Tensor:
        return link.compute_losses(dataset.compute_outputs(network, holdout_rows), target_tensor[holdout_rows]).mean()

    fit_network(
        network.to(context.device),
        lambda: dataset.draw_batches(training_rows, int(rng.integers(2**32))),
        compute_loss,
        SCHEDULE,
        compute_holdout_loss,
        context.track_step("listings network"),
    )
    weights = {WEIGHT_PREFIX + name: value.cpu().numpy() for name, value in network.state_dict().items()}
    model = Model(
        arrays=weights | {"maps": compute_region_features(encoded, targets, np.full(len(targets), True), shape)},
        notes=_describe_missing_coordinates(encoder.regions, regions),
        metadata={
            "format": MODEL_FORMAT,
            "target": target_column,
            "mean": link.mean,
            "probability": link.is_probability,
            "listings": len(targets),
            "architecture": asdict(architecture),
        },
    )
    holdout_scores = link.compute_scores(dataset.compute_outputs(network, holdout_rows)).numpy()
    return model | encoder.to_model() | evaluate_holdout(holdout_scores, targets[holdout_rows], link.mean)


def score_listings(model: Model, table: pl.DataFrame, device: str = "cpu") -> tuple[FloatArray, list[str]]:
    """Return the expected target of each row of `table`, and warnings about inputs that are missing or unknown."""
    if model.metadata.get("format") != MODEL_FORMAT:
        raise StateError("this is not a listings model of this version of cobuy; make one with `cobuy listings train`")
    listings = select_input_columns(table)
    if listings.is_empty():
        return np.zeros(0), []
    encoder = ListingEncoder.from_model(model)
    encoded = encoder.encode_listings(listings)
    dataset = ListingDataset(encoded, model.arrays["maps"], encoded.categories, device)
    outputs = dataset.compute_outputs(_load_network(model, encoder).to(device).eval(), np.arange(len(listings)))
    warnings = []
    if missing_columns := [name for name in encoder.columns if not listings[name].count()]:
        warnings.append(f"The model learned from {', '.join(missing_columns)}, which these listings lack.")
    if unknown_count := int((encoded.regions == 0).sum()):
        warnings.append(f"Listings in a region that the model does not know, scored without it: {unknown_count:,}.")
    return LinkFunction(model.metadata["mean"], model.metadata["probability"]).compute_scores(outputs).numpy(), warnings


def _split_targets(table: pl.DataFrame, target_column: str) -> tuple[pl.DataFrame, FloatArray]:
    """Return the input columns and the targets of the rows that have a target."""
    if target_column not in table.columns:
        raise DataError(f'no column "{target_column}" among {", ".join(table.columns)}; name the outcome with --target')
    targets = parse_non_negative(table[target_column])
    if (count := targets.count()) < MIN_LISTING_COUNT:
        raise InsufficientDataError(f"{count} listings have a {target_column}; training needs {MIN_LISTING_COUNT}")
    listings = select_input_columns(table.drop(target_column))
    return listings.filter(targets.is_not_null()), targets.drop_nulls().to_numpy()


def _build_graph(listings: EncodedListings, coordinates: FloatArray, shape: tuple[int, int]) -> RegionGraph:
    """Build the graph over region codes. Code 0, the unknown region, receives no messages."""
    listing_counts = np.zeros(shape)
    np.add.at(listing_counts, (listings.regions, listings.categories), 1)
    graph = build_region_graph(np.vstack([[np.nan, np.nan], coordinates]), listing_counts, NEIGHBOR_COUNT)
    graph.log_weights[0, 1:] = -np.inf
    return graph


def _describe_missing_coordinates(region_names: pl.Series, regions: pl.DataFrame) -> list[str]:
    missing = region_names.filter(~region_names.is_in(regions["region"].implode()))
    if regions.is_empty() or missing.is_empty():
        return []
    return [f'Regions without coordinates, such as "{missing[0]}", linked by category: {len(missing):,}.']


def _load_network(model: Model, encoder: ListingEncoder) -> ListingNetwork:
    weights = {
        name.removeprefix(WEIGHT_PREFIX): torch.tensor(array)
        for name, array in model.arrays.items()
        if name.startswith(WEIGHT_PREFIX)
    }
    network = ListingNetwork(
        SpatialArchitecture(**model.metadata["architecture"]),
        weights["layers.index"],
        weights["layers.log_weight"],
        len(encoder.tokens),
        model.arrays["maps"].shape[-1],
    )
    network.load_state_dict(weights)
    return network
