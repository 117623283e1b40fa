// Starts a ViT from the weights of a checkpoint, which may be of another task and image size.

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>
#include <tuple>

#include "head_rows.h"
#include "translate/positions.h"
#include "vit_parts.h"

namespace vitpar::tasks {
namespace {

// table: [patches, width] for the grid `from`. Returns that for the grid `to`, as transformers
// interpolates it: with no antialiasing, and with the patches' centres aligned.
at::Tensor interpolate_positions(const at::Tensor& table, const std::vector<int64_t>& from,
                                 const std::vector<int64_t>& to) {
  if (from == to) {
    return table;
  }
  const auto field = table.unflatten(0, from).movedim(-1, 0).unsqueeze(0);
  const auto resized = from.size() == 2 ? at::upsample_bicubic2d(field, to, false)
                                        : at::upsample_trilinear3d(field, to, false);
  return resized[0].flatten(1).t();
}

// How a run's model differs from the stored one, and what it takes for each of its weights.
class PretrainedWeights {
 public:
  explicit PretrainedWeights(const train::Setup& setup)
      : checkpoint_(*setup.start.checkpoint),
        stored_(setup.start.stored),
        own_(setup.settings),
        head_rows_(head_rows(setup)),
        to_(train::vit_options(own_).token_grid()),
        // The checkpoint of another recipe may not say what its grid is.
        from_(stored_.img_h && stored_.img_w ? train::stored_grid(checkpoint_, stored_) : to_) {}

  // Returns the notes on what is not taken as it is stored.
  std::vector<std::string> check() const {
    const std::string path = checkpoint_.path().string();
    require(from_.sides.size() == to_.sides.size(), path, " holds a model for data of ",
            from_.sides.size(), " axes, and these data have ", to_.sides.size());
    require(!stored_.num_channels || stored_.num_channels == own_.num_channels, path,
            " holds a model for ", stored_.num_channels.value_or(0),
            " input channels, and these data have ", own_.num_channels.value_or(0));
    require(own_.position_embedding_type != "sinusoidal" || !moves_tokens(), path,
            " has sinusoidal positions, which number the tokens in a row, so another image size or "
            "--pooling would shift them; give --position-embedding-type learned_absolute");
    require(!own_.skip_train || is_mae(own_) || !head_rows_, path, " has no head for these ",
            own_.num_classes ? "classes" : "targets", "; fine-tune it first");
    std::vector notes{describe_head(), describe_decoder(), describe_class_token(),
                      describe_positions()};
    std::erase(notes, "");
    return notes;
  }

  std::optional<StoredRows> adapt(const std::string& name) const {
    if ((name.starts_with("decoder.") && !keeps_decoder()) ||
        (name == "class_token" && from_.class_tokens == 0)) {
      return StoredRows{};
    }
    if (name.ends_with("positions.weight") &&
        (moves_tokens() || train::has_fixed_positions(stored_))) {
      return positions(name);
    }
    return head_rows_ ? adapt_head(checkpoint_, name, *head_rows_) : std::nullopt;
  }

 private:
  static bool is_mae(const config::Settings& settings) { return settings.task == "mae"; }

  bool moves_tokens() const {
    return from_.sides != to_.sides || from_.class_tokens != to_.class_tokens;
  }

  bool keeps_decoder() const {
    const auto sizes = [](const config::Settings& settings) {
      const auto decoder = train::mae_options(settings).decoder;
      return std::tuple(decoder.layers, decoder.hidden, decoder.heads, decoder.ffn_width());
    };
    return is_mae(stored_) && is_mae(own_) && sizes(stored_) == sizes(own_);
  }

  StoredRows positions(const std::string& name) const {
    const int64_t width =
        name.starts_with("decoder.") ? own_.decoder_hidden_size : *own_.hidden_size;
    const int64_t tokens = from_.class_tokens + product(from_.sides);
    const auto type = own_.fp64 ? at::kDouble : at::kFloat;
    const auto table = train::has_fixed_positions(stored_)
                           ? train::fixed_positions(stored_, tokens, width, type)
                           : checkpoint_.read(name).to(type);
    require(table.sizes() == at::IntArrayRef{tokens, width}, name, " has the shape ", table.sizes(),
            " in ", checkpoint_.path().string(), ", whose settings mean ", tokens, " x ", width);
    const auto patches =
        interpolate_positions(table.slice(0, from_.class_tokens), from_.sides, to_.sides);
    // A new class token gets the row -1, and so keeps its initial position.
    std::vector<int64_t> rows(to_.class_tokens + patches.size(0));
    std::iota(rows.begin(), rows.end(), from_.class_tokens - to_.class_tokens);
    return {at::cat({table.slice(0, 0, from_.class_tokens), patches}), std::move(rows)};
  }

  std::string describe_head() const {
    if (is_mae(own_) || !head_rows_) {
      return "";
    }
    const auto& rows = *head_rows_;
    return rows.empty() ? "the model gets a new head"
                        : fmt::format("the head keeps its rows for {} of the {} classes",
                                      std::ssize(rows) - std::ranges::count(rows, -1), rows.size());
  }

  std::string describe_decoder() const {
    if (is_mae(own_)) {
      return keeps_decoder() ? ""
                             : "the model keeps the checkpoint's encoder, and gets a new decoder";
    }
    return is_mae(stored_) ? "the model keeps the checkpoint's encoder, without the decoder" : "";
  }

  std::string describe_class_token() const {
    return from_.class_tokens == to_.class_tokens ? ""
           : to_.class_tokens > 0                 ? "the model gets a new class token"
                                                  : "the checkpoint's class token is left out";
  }

  std::string describe_positions() const {
    if (from_.sides == to_.sides) {
      return "";
    }
    const std::string change = fmt::format("from {} to {} patches", fmt::join(from_.sides, " x "),
                                           fmt::join(to_.sides, " x "));
    if (own_.position_embedding_type == "learned_absolute") {
      return "the positions are interpolated " + change;
    }
    return fmt::format("the grid goes {}, and each patch has the position of its index{}", change,
                       train::has_fixed_positions(own_)
                           ? "; --position-embedding-type learned_absolute interpolates instead"
                           : "");
  }

  const checkpoint::Checkpoint& checkpoint_;
  const config::Settings& stored_;
  const config::Settings& own_;
  std::optional<std::vector<int64_t>> head_rows_;
  ops::TokenGrid to_, from_;
};

}  // namespace

void check_pretrained(train::Setup& setup) {
  std::ranges::move(PretrainedWeights(setup).check(), std::back_inserter(setup.notes));
}

void load_pretrained(const train::Setup& setup, const train::Task& /*task*/,
                     optim::Optimizer& optimizer) {
  const PretrainedWeights weights(setup);
  restore_adapted(*setup.start.checkpoint, optimizer,
                  [&](const std::string& name) { return weights.adapt(name); });
}

}  // namespace vitpar::tasks
