"""The ViT and its tasks in plain PyTorch.

Images and fields are [batch, (depth,) height, width, channels], and NaN marks a missing value.
Each task returns the mean loss of its batch.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from documents import Documents
from model import IGNORED_TARGET, Transformer
from options import Options
from positions import make_positions


class Draws(NamedTuple):
    """A batch's uniform random numbers, which a test can so choose."""

    patches: Tensor  # [batch, patches]: a masked autoencoder sees those with the smallest
    branches: Tensor  # [batch, layers, 2]: stochastic depth drops those below its rate


def draw(options: Options, batch: int) -> Draws:
    shapes = (batch, options.patches), (batch, options.num_layers, 2)
    return Draws(*(torch.rand(shape, device=options.device) for shape in shapes))


def patchify(images: Tensor, options: Options, padding: float = 0.0) -> Tensor:
    """[batch, patches, patch pixels x channels]."""
    axes = list(zip(options.image_shape, options.grid, options.patch, strict=True))
    gaps = [gap for size, count, side in reversed(axes) for gap in (0, count * side - size)]
    if any(gaps):
        images = F.pad(images, (0, 0, *gaps), value=padding)
    cut = images.reshape(len(images), *(n for _, count, side in axes for n in (count, side)), -1)
    order = (0, 1, 3, 2, 4, 5) if len(axes) == 2 else (0, 1, 3, 5, 2, 4, 6, 7)
    return cut.permute(order).reshape(len(images), options.patches, -1)


def unpatchify(patches: Tensor, options: Options) -> Tensor:
    """Images again, without their padding."""
    grid, patch = options.grid, options.patch
    order = (0, 1, 3, 2, 4, 5) if len(grid) == 2 else (0, 1, 4, 2, 5, 3, 6, 7)
    padded = (count * side for count, side in zip(grid, patch, strict=True))
    images = patches.reshape(len(patches), *grid, *patch, -1).permute(order)
    images = images.reshape(len(patches), *padded, -1)
    return images[(slice(None), *(slice(size) for size in options.image_shape))]


def mean_of_known(losses: Tensor, targets: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    counted = (~targets.isnan()).to(losses.dtype) * weights
    return (losses * counted).sum() / counted.sum()


def mean_error(predicted: Tensor, targets: Tensor, loss: str, weights: Tensor | float) -> Tensor:
    error = F.l1_loss if loss == "l1" else F.mse_loss
    return mean_of_known(error(predicted, targets.nan_to_num(), reduction="none"), targets, weights)


def row_weights(options: Options, like: Tensor) -> Tensor:
    """[height, 1]: the cosine of each row's latitude, over its mean."""
    cosines = like.new_tensor(options.latitudes or (0.0,)).deg2rad().cos()
    return (cosines / cosines.mean()).unsqueeze(1)


class Encoder(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        hidden = options.hidden_size
        self.patches = nn.Linear(options.patch_elements, hidden)
        self.class_token = nn.Parameter(torch.zeros(hidden)) if options.class_tokens else None
        self.positions = make_positions(options)
        self.transformer = Transformer(options)

    def cut(self, images: Tensor) -> Tensor:
        return patchify(images.nan_to_num(), self.options)

    def encode(self, patches: Tensor, draws: Draws, places: Tensor | None = None) -> Tensor:
        """places: [batch, tokens], the tokens' numbers if these are not all of them."""
        x = self.patches(patches)
        if self.class_token is not None:
            x = torch.cat((self.class_token.expand(x.size(0), 1, -1), x), dim=1)
        if self.positions is not None:
            table = self.positions.weight
            x = x + (table if places is None else F.embedding(places, table))
        return self.transformer(x, Documents(places), draws.branches)


class Classifier(Encoder):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        width = options.pooled_width
        self.head_hidden = nn.Linear(width, width) if options.head_type == "tanh" else None
        self.head = nn.Linear(width, options.outputs)

    def predict(self, patches: Tensor, draws: Draws) -> Tensor:
        x = self.encode(patches, draws)
        if self.options.pooling == "cls-mean":
            x = torch.cat((x[:, 0], x[:, 1:].mean(dim=1)), dim=1)
        else:
            x = x.mean(dim=1) if self.options.pooling == "mean" else x[:, 0]
        return self.head(x if self.head_hidden is None else torch.tanh(self.head_hidden(x)))

    def forward(self, patches: Tensor, targets: Tensor, draws: Draws) -> Tensor:
        """This task alone is given patches, as the loader of images gives them to vitpar's."""
        smoothing = self.options.label_smoothing
        return F.cross_entropy(self.predict(patches, draws), targets, label_smoothing=smoothing)


class MultilabelClassifier(Classifier):
    def forward(self, images: Tensor, targets: Tensor, draws: Draws) -> Tensor:
        logits = self.predict(self.cut(images), draws)
        wanted = targets.nan_to_num().lerp(targets.new_tensor(0.5), self.options.label_smoothing)
        losses = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        return mean_of_known(losses, targets)


class Regressor(Classifier):
    def forward(self, images: Tensor, targets: Tensor, draws: Draws) -> Tensor:
        return mean_error(self.predict(self.cut(images), draws), targets, self.options.loss, 1.0)


class DenseRegressor(Encoder):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.dense_head = nn.Linear(options.hidden_size, options.patch_outputs)

    def predict(self, images: Tensor, draws: Draws) -> Tensor:
        x = self.encode(self.cut(images), draws)[:, self.options.class_tokens :]
        return unpatchify(self.dense_head(x), self.options)

    def forward(self, images: Tensor, targets: Tensor, draws: Draws) -> Tensor:
        weights = row_weights(self.options, targets).unsqueeze(2)
        return mean_error(self.predict(images, draws), targets, self.options.loss, weights)


class Segmenter(DenseRegressor):
    def forward(self, images: Tensor, targets: Tensor, draws: Draws) -> Tensor:
        """targets: [batch, (depth,) height, width], the classes as floats."""
        options = self.options
        logits = self.predict(images, draws)
        labels = targets.nan_to_num(IGNORED_TARGET).long()
        losses = F.cross_entropy(
            logits.movedim(-1, 1), labels, reduction="none", label_smoothing=options.label_smoothing
        )
        weights = row_weights(options, targets) * ~targets.isnan()
        loss = mean_of_known(losses, targets, weights)
        if options.loss == "ce":
            return loss

        # Each sample's soft Dice, as in MONAI. A sample counts by its labelled pixels.
        counted = weights.flatten(1).unsqueeze(2)
        predicted = logits.softmax(-1).flatten(1, -2)
        truth = F.one_hot(labels.clamp_min(0), options.num_classes).flatten(1, -2)
        both = (counted * predicted * truth).sum(1)
        sizes = (counted * (predicted + truth)).sum(1)
        dice = ((2 * both + 1e-5) / (sizes + 1e-5)).mean(1)
        return loss + ((1 - dice) * counted.sum((1, 2))).sum() / counted.sum()


class Decoder(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        own = options.decoder
        self.embed = nn.Linear(options.hidden_size, own.hidden_size)
        self.mask_token = nn.Parameter(torch.zeros(own.hidden_size))
        self.positions = make_positions(own)
        self.transformer = Transformer(own)
        self.head = nn.Linear(own.hidden_size, options.patch_elements)
        self.class_tokens = options.class_tokens

    def forward(self, encoded: Tensor, ranks: Tensor) -> Tensor:
        """ranks: [batch, patches], each patch's place in the order that the encoder's begin."""
        x = self.embed(encoded)
        first, seen = x[:, : self.class_tokens], x[:, self.class_tokens :]
        gaps = self.mask_token.expand(len(x), ranks.size(1) - seen.size(1), -1)
        patches = torch.cat((seen, gaps), dim=1).take_along_dim(ranks.unsqueeze(2), dim=1)
        x = torch.cat((first, patches), dim=1)
        if self.positions is not None:
            x = x + self.positions.weight
        return self.head(self.transformer(x)[:, self.class_tokens :])


class MaskedAutoencoder(Encoder):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.decoder = Decoder(options)

    def forward(self, images: Tensor, _targets: Tensor, draws: Draws) -> Tensor:
        options = self.options
        order = draws.patches.argsort(dim=1)
        kept, ranks = order[:, : options.encoded_patches], order.argsort(dim=1)
        places = F.pad(kept + 1, (1, 0)) if options.class_tokens else kept
        visible = self.cut(images).take_along_dim(kept.unsqueeze(2), dim=1)
        painted = self.decoder(self.encode(visible, draws, places), ranks)

        wanted = patchify(images, options, padding=torch.nan)
        if options.norm_pix_loss:
            wanted = wanted - wanted.nanmean(2, keepdim=True)
            freedom = (~wanted.isnan()).sum(2, keepdim=True) - 1
            variance = wanted.square().nansum(2, keepdim=True) / freedom.clamp_min(1)
            wanted = wanted / (variance + 1e-6).sqrt()
        is_hidden = (ranks >= options.encoded_patches).unsqueeze(2)
        return mean_error(painted, wanted, "mse", is_hidden)


TASKS: dict[str, type[Encoder]] = {
    "classify": Classifier,
    "multilabel": MultilabelClassifier,
    "regress": Regressor,
    "dense": DenseRegressor,
    "segment": Segmenter,
    "mae": MaskedAutoencoder,
}
