// The loader finds this task's items, and posts each as a part.
#pragma once

#include "tasks/gemm/wide/item.cuh"
#include "tasks/pipeline/parts.cuh"

namespace mpk::wide {

template <Config C, Variant V>
struct Task : Item<C, V.product> {
  static MPK_DEVICE void expand(Loader<C>& loader, Descriptor& task) {
    const Share share = Share::of(task.tile);
    Parts<C> parts(loader, task);
    share.for_each_item(constant<V.product>(), task.scalars[linear::kSliceStride],
                        task.scalars[linear::kDepth], [&](const Tile& tile, bool goes_on) {
                          parts.post(goes_on, [&](Descriptor& part) { part.tile = tile; });
                          Item<C, V.product>::load(loader, parts.latest());
                        });
    parts.finish();
  }
};

}  // namespace mpk::wide
