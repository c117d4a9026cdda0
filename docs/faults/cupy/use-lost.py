# stream-not-restored: leaving `with a` lost the stream chosen by `use a`
# Seen with cupy 12.3.0.
import cupy

cupy.cuda.Device(0).use()
a = cupy.cuda.Stream()
a.use()
with a:
    pass
seen = cupy.cuda.get_current_stream().ptr
assert seen == a.ptr, f'expected stream a, got {seen}'
