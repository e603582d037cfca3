// RWKV's token shift: blends each channel with its value at the step before.
__device__ void token_shift(mpk::Block block, mpk::Input input, mpk::Input mix,
                            mpk::Output previous, mpk::Output output) {
  const int row = block.row;
  const int column = block.part * block.threads + block.thread;
  if (column >= input.columns) return;
  const float now = input.get(row, column);
  const float before = previous.get(row, column);
  output.set(row, column, now + mix.get(0, column) * (before - now));
  previous.set(row, column, now);
}
