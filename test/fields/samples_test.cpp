// Samples of fields against plain loops over whole arrays, and the datasets that flags describe.

#include "vitpar/fields/samples.h"

#include <ATen/ATen.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cmath>
#include <random>
#include <set>

#include "data/image_files.h"
#include "support/run.h"
#include "support/scratch.h"
#include "vitpar/config/command.h"
#include "vitpar/models/patchify.h"
#include "vitpar/tasks/field_dataset.h"

namespace vitpar::fields {
namespace {

using Catch::Matchers::ContainsSubstring;
using data::Split;

bool are_alike(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() &&
         at::allclose(a.to(at::kDouble), b.to(at::kDouble), 1e-10, 1e-10, true);
}

at::Tensor counted(at::IntArrayRef shape) {
  return at::arange(product(shape.vec()), at::kDouble).view(shape);
}

// A folder of arrays, and the fp64 runs that read them. "@" in a flag stands for the folder.
struct ArrayFolder {
  std::string put(const std::string& name, const at::Tensor& values) const {
    const char* type = values.scalar_type() == at::kByte ? "|u1" : "<f8";
    return scratch.write(name, data::checks::npy_bytes(values, type));
  }

  config::Settings settings(const std::string& flags) const {
    auto all = test::words(
        "--num-layers 1 --hidden-size 8 --num-attention-heads 1 --pooling mean --patch-dim 2 "
        "--fp64 "
        "--micro-batch-size 2 --train-iters 2 --lr 1e-3 " +
        flags);
    for (std::string& word : all) {
      word = word.starts_with('@') ? scratch.path().string() + word.substr(1) : word;
    }
    return config::parse(config::Program::vit, all).settings;
  }

  train::Setup open(const std::string& flags) const { return test::set_up(settings(flags)); }

  test::Scratch scratch;
};

const Samples& samples_in(const train::Setup& setup) {
  return dynamic_cast<const tasks::FieldDataset&>(*setup.dataset).samples();
}

// field: [depth, height, width, channels]. Returns [patches, patch pixels, channels], pixel by
// pixel.
at::Tensor plain_patches(const at::Tensor& field, const Window& window, const PatchGrid& grid) {
  auto padded = grid.padded();
  const auto pixels = at::full({product(padded), field.size(3)}, NAN, at::kDouble);
  const auto from = field.accessor<double, 4>();
  auto to = pixels.accessor<double, 2>();
  for (int64_t pixel = 0; pixel < product(padded); ++pixel) {
    const std::array own{pixel / padded[2] / padded[1], pixel / padded[2] % padded[1],
                         pixel % padded[2]};
    std::array<int64_t, 3> place{};
    int64_t patch = 0, within = 0;
    bool is_there = true, is_hidden = !window.hidden.empty();
    for (int64_t axis = 0; axis < 3; ++axis) {
      const Span side = window.box[axis];
      place[axis] = window.flips[axis] ? side.end - 1 - own[axis] : side.begin + own[axis];
      is_there &= own[axis] < side.size() && place[axis] >= 0 && place[axis] < field.size(axis);
      is_hidden = is_hidden && place[axis] >= window.hidden[axis].begin &&
                  place[axis] < window.hidden[axis].end;
      patch = patch * (padded[axis] / grid.patch[axis]) + own[axis] / grid.patch[axis];
      within = within * grid.patch[axis] + own[axis] % grid.patch[axis];
    }
    for (int64_t channel = 0; is_there && !is_hidden && channel < field.size(3); ++channel) {
      to[patch * grid.patch_pixels() + within][channel] =
          from[place[0]][place[1]][place[2]][channel];
    }
  }
  return pixels.view({grid.count(), grid.patch_pixels(), -1});
}

TEST_CASE("any patches of any crop are those of the whole array, at their own cost", "[fields]") {
  const ArrayFolder folder;
  const auto field = counted({9, 11, 17, 2});
  const Source source({.paths = {folder.put("a.npy", field)}, .axes = "zyxc"});
  const Series series = series_of(source);
  std::mt19937 dice(5);  // NOLINT(bugprone-random-generator-seed): the draws must repeat
  const auto between = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(dice() % (high - low + 1));
  };
  std::set<std::array<bool, 3>> flips;
  for (int trial = 0; trial < 200; ++trial) {
    const PatchGrid grid({between(1, 11), between(1, 13), between(1, 19)},
                         {between(1, 4), between(1, 4), between(1, 4)});
    Box slab = whole_box({9, 11, 17});
    slab[trial % 3] = {between(0, 4), between(5, 8)};
    const Window window =
        draw_crop({9, 11, 17}, {grid.extent, trial % 2 == 0 ? slab : Box(), true, true},
                  Random(1, "crop"), trial);
    flips.insert(window.flips);
    const int64_t begin = between(0, grid.count()), end = between(begin, grid.count());
    const Span other{0, between(0, begin)};
    const auto whole = plain_patches(field, window, grid);
    const auto expected = at::cat({whole.slice(0, begin, end), whole.slice(0, 0, other.end)});
    const int64_t before = source.bytes_read();
    CAPTURE(trial);
    REQUIRE(are_alike(read_patches(series, 0, window, grid, {{begin, end}, other}), expected));
    if (window.hidden.empty()) {
      REQUIRE(source.bytes_read() - before == 8 * expected.eq(expected).sum().item<int64_t>());
    }
  }
  CHECK(flips.size() == 8);
}

TEST_CASE("tiles score each pixel of a region once, and stay within the field", "[fields]") {
  for (int64_t side = 1; side <= 14; ++side) {
    for (const Box& region : {whole_box({12, 7}), Box{{3, 8}, {0, 7}}, Box{{0, 12}, {6, 7}}}) {
      const Tiling tiling({12, 7}, {side, 3}, side % 2 == 0 ? 0.5 : 0, region);
      const Box all = whole_box({12, 7});
      const auto scored = at::zeros({12, 7}), expected = at::zeros({12, 7});
      part_of_box(expected, all, region).fill_(1);
      for (int64_t index = 0; index < tiling.count(); ++index) {
        const Window tile = tiling[index];
        REQUIRE(box_sizes(tile.box) == std::vector<int64_t>{std::min<int64_t>(side, 12), 3});
        REQUIRE(
            std::ranges::equal(tile.box, all, [](Span a, Span b) { return intersect(a, b) == a; }));
        REQUIRE(std::ranges::equal(tile.scored, tile.box,
                                   [](Span a, Span b) { return intersect(a, b) == a; }));
        part_of_box(scored, all, tile.scored).add_(1);
      }
      REQUIRE(scored.equal(expected));
    }
  }
}

TEST_CASE("a folder's batches are its standardised arrays, without what is missing", "[fields]") {
  const ArrayFolder folder;
  const auto images = (counted({6, 3, 5, 2}) * 37 % 251).to(at::kByte);
  auto targets = counted({6, 3, 5}).sin() * 4 + 280;
  targets.masked_fill_(targets.gt(283), NAN);
  folder.put("train_images.npy", images.slice(0, 0, 4));
  folder.put("train_targets.npy", targets.slice(0, 0, 4));
  folder.put("test_images.npy", images.slice(0, 4));
  folder.put("test_targets.npy", targets.slice(0, 4));
  const auto setup = folder.open("--task dense --data-path @ --max-train-samples 3");
  CHECK(setup.dataset->size(Split::train) == 3);
  CHECK(setup.dataset->part_of(Split::valid) == Split::test);

  const auto pixels = images.to(at::kDouble) / 255;
  const auto seen = pixels.slice(0, 0, 3).flatten(0, 2), first = targets.slice(0, 0, 3);
  const auto known = first.masked_select(first.eq(first));
  CHECK(are_alike(at::tensor(setup.settings.data_mean), seen.mean(0)));
  CHECK(are_alike(at::tensor(setup.settings.target_std)[0], known.std(false)));
  const auto batch = test::read_whole(setup, Split::valid, {0, 2});
  const auto order = at::tensor({setup.dataset->item_of(Split::valid, 0),
                                 setup.dataset->item_of(Split::valid, 1)}) +
                     4;
  const auto inputs = (pixels - seen.mean(0)) / seen.std(0, false);
  const auto wanted = ((targets - known.mean()) / known.std(false)).unsqueeze(3);
  CHECK(are_alike(batch.inputs[0], models::to_patches(inputs.index_select(0, order), 2, 0)));
  CHECK(are_alike(batch.targets.at(0), models::to_patches(wanted.index_select(0, order), 2, NAN)));
  const auto blank = setup.dataset->blank({Split::valid, {0, 1}, {{0, 6}}, {{0, 6}}});
  CHECK(are_alike(blank->targets.at(0), batch.targets[0].slice(0, 0, 1) * NAN));
  CHECK(are_alike(samples_in(setup).view(Split::valid, 0).targets.squeeze(2), targets[order[0]]));
}

TEST_CASE("a forecast's pairs stay in their split, and skip gaps in time", "[fields]") {
  // Each value is 100 x the square of its step, plus its channel.
  std::vector<at::Tensor> steps(14);
  for (int step = 0; step < 14; ++step) {
    steps[step] = (counted({2}) + 100 * step * step).expand({2, 2, 2});
  }
  Series inputs = series_of(steps), targets = inputs;
  inputs.times = {0, 31, 59, 90, 151, 181, 212, 243, 273, 304, 334, 365, 396, 424};  // with no May
  targets.channel_names = {"1"};
  targets.read = [&](int64_t step, const Box& box) { return inputs.read(step, box).slice(2, 1); };
  const Samples samples({.splits = {{{inputs, targets, {0, 9}}, {inputs, targets, {9, 14}}}},
                         .patch = 1,
                         .encoding = {.input_steps = 2,
                                      .lead_time = 2,
                                      .predicts_change = true,
                                      .forecast_channels = {1},
                                      .type = at::kDouble}});
  const Encoding& code = samples.encoding();
  CHECK(code.target.mean == std::vector{100. * (8 + 24 + 28) / 3});
  for (const auto& [split, expected] :
       {std::pair(Split::train, std::set<int64_t>{1, 5, 6}), {Split::valid, {9, 10, 11}}}) {
    std::set<int64_t> found;
    for (int64_t number = 0; number < samples.size(split); ++number) {
      const int64_t step = samples.place(split, number).record;
      found.insert(step);
      const Sample sample = samples.read(split, number, {{0, 1}}, {{number % 2, number % 2 + 1}});
      const auto read = code.decode_inputs(sample.inputs);
      CHECK(at::allclose(read[0], at::cat({steps[step - 1][0][0], steps[step][0][0]}), 0, 1e-9));
      const auto last = code.last_state(read);
      CHECK(
          are_alike(code.decode_targets(sample.targets[0], last)[0][0], steps[step + 2][0][0][1]));
      REQUIRE(sample.targets.size() == (split == Split::train ? 1U : 2U));
      CHECK(
          (split == Split::train || are_alike(code.decode_targets(sample.targets[1], last), last)));
    }
    CHECK(found == expected);
  }
}

TEST_CASE("weights move with the rows of a crop, and records may differ in extent", "[fields]") {
  const auto rows = [](int64_t depth) {
    return (counted({1, 6, 1, 1}) * 15).expand({depth, 6, 2, 1});
  };
  Series series = series_of({rows(2), rows(5)});
  series.latitudes = {0, 15, 30, 45, 60, 75};
  const Samples samples({.splits = {{{series, series, {0, 2}}}},
                         .height = 3,
                         .patch = 2,
                         .encoding = {.target = {{0}, {180 / M_PI}}, .type = at::kDouble},
                         .latitude_weights = true,
                         .flips = true});
  CHECK(samples.size(Split::train) == 2 + 3 * 2);
  const auto mean = (counted({6}) * M_PI / 12).cos().mean();
  for (int64_t number = 0; number < 16; ++number) {
    const Sample sample = samples.read(Split::train, number, {}, {{0, 2}});
    CHECK(are_alike(sample.targets.at(1), (sample.targets[0].cos() / mean).nan_to_num()));
  }
}

TEST_CASE("nothing that is held out reaches training, and evaluation scores all of it",
          "[fields]") {
  const ArrayFolder folder;
  const auto volume = counted({3, 4, 16, 6}).sin();
  const auto changed = [&](int64_t axis, int64_t begin, int64_t end) {
    const auto copy = volume.clone();
    copy.slice(axis, begin, end).mul_(-1000);
    return copy;
  };
  const std::string slab = "--target-path @/a.npy --target-axes tzyx --held-out y=5:8 ";
  for (const auto& [flags, other, scored] :
       {std::tuple(slab + "--task segment --target-threshold 0 --img-h 8 --augment crop-flip",
                   changed(2, 5, 8), 216),
        {slab + "--task dense --img-h 2 --img-w 4", changed(2, 5, 8), 216},
        {"--task mae --held-out x=0:2 --img-h 6", changed(3, 0, 2), 384},
        {"--task mae --split 2,1 --img-h 6", changed(0, 2, 3), 384}}) {
    CAPTURE(flags);
    std::vector<train::Batch> batches;
    std::set<std::string> fingerprints;
    for (const at::Tensor& values : {volume, other}) {
      folder.put("a.npy", values);
      const auto setup = folder.open("--data-path @/a.npy --data-axes tzyx " + flags);
      batches.push_back(test::read_whole(setup, Split::train, {0, 24}));
      fingerprints.insert(setup.dataset->fingerprint());
      const auto held =
          test::read_whole(setup, Split::valid, {0, setup.dataset->size(Split::valid)});
      CHECK(held.targets[0].eq(held.targets[0]).sum().item<int>() == scored);
    }
    CHECK(batches[0].inputs[0].equal(batches[1].inputs[0]));
    CHECK(are_alike(batches[0].targets[0], batches[1].targets[0]));
    CHECK(fingerprints.size() == 1);
    folder.put("a.npy", changed(2, 9, 16));
    CHECK(!fingerprints.contains(
        folder.open("--data-path @/a.npy --data-axes tzyx " + flags).dataset->fingerprint()));
  }
}

TEST_CASE("start-up reads a bounded sample, and inherited moments stay only if they fit",
          "[fields]") {
  Series series = mock_series({.records = 4000, .extent = {200, 300, 300}}, Random(1, "noise"));
  int64_t values = 0;
  series.read = [&, read = series.read](int64_t record, const Box& box) {
    values += product(box_sizes(box));
    return read(record, box) * 3 + 50;
  };
  const auto moments = [&](const Moments& inherited) {
    return Samples({.splits = {{{series, {}, {0, 4000}}}},
                    .target = Target::itself,
                    .encoding = {.input = inherited},
                    .moments_are_inherited = true})
        .encoding()
        .input;
  };
  const Moments measured = moments({{0.5}, {0.25}});
  CHECK(values <= 1 << 21);
  CHECK(std::abs(measured.mean[0] - 50) + std::abs(measured.stddev[0] - 3) < 0.1);
  CHECK(moments({{48}, {2}}).mean == std::vector{48.});
}

TEST_CASE("sizes come from the targets, and unusable fields are refused by name", "[fields]") {
  const ArrayFolder folder;
  folder.put("x.npy", counted({10, 4, 4}));
  folder.put("classes.npy", counted({10, 4, 4}) % 5);
  folder.put("halves.npy", counted({10, 4, 4}) / 2);
  folder.put("narrow.npy", counted({10, 4, 3}));
  folder.put("few.npy", counted({9, 4, 4}));
  folder.put("vectors.npy", counted({10, 3}) % 3);
  const auto open = [&](const std::string& flags) {
    return folder.open("--data-path @/x.npy --task " + flags);
  };
  CHECK(open("segment --target-path @/classes.npy").settings.num_classes == 5);
  const auto regression = open("regress --target-path @/vectors.npy");
  CHECK(regression.settings.target_mean == std::vector{0., 1., 2.});
  CHECK(regression.dataset->size(Split::valid) == 1);
  for (const auto& [flags, message] : std::vector<std::pair<std::string, std::string>>{
           {"segment --target-path @/classes.npy --num-classes 4", "classes.npy has the label 4,"},
           {"segment --target-path @/halves.npy", "halves.npy has the label 0.5,"},
           {"multilabel --target-path @/vectors.npy", "vectors.npy has the label 2,"},
           {"dense --target-path @/narrow.npy", "narrow.npy, which goes with it, is 4 x 3"},
           {"dense --target-path @/few.npy", "has 9; each input needs one target"},
           {"regress --target-path @/vectors.npy --num-targets 2", "--num-targets 2 contradicts"},
           {"dense", "needs targets for"},
           {"dense --lead-time 1", "the 1 valid time steps of"},
           {"dense --lead-time 1 --split 1 --latitude-weights", "needs a coordinate of latitudes"},
           {"mae --held-out y=2:5", "must be a part of"},
           {"mae --held-out z=0:1", "must be a part of"},
           {"mae --held-out y=2", "is not AXIS=BEGIN:END"},
           {"mae --held-out y=0:1 --split 1,1", "--split"},
           {"mae --augment full", "fields take flip or crop-flip"},
           {"mae --img-resize squash", "--img-resize is for pictures"},
           {"classify", "no files of fields"}}) {
    CHECK_THROWS_WITH(open(flags), ContainsSubstring(message));
  }
}

}  // namespace
}  // namespace vitpar::fields
