# Runs the packed weft command, from another folder, on cpu:0, on OpenCL, and on the driver double.
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
archive=$(scripts/pack-weft.sh)
mkdir "$folder/moved данные"
tar --extract --strip-components=1 --file "$archive" --directory "$folder/moved данные"
program="$folder/moved данные/weft"
weft() { timeout 170 scripts/with-double.sh "$program" --json "$@"; }
checksum() { weft bench "$@" | grep -o '"checksum":"[0-9a-f]*"'; }

# It needs only the system's C library.
if ldd "$program" | grep -Ev 'linux-vdso|ld-linux|lib(c|m|gcc_s)\.so'; then exit 1; fi
(cd / && env -i "$program" replay)

for seed in $(seq 3); do
    weft race --threads 16 --tasks 100000 --seed "$seed"
done
weft race --threads 64 --seconds 10 --faults

# One task here has more inputs and more outputs than a GPU kernel has parameters.
files=$(seq -s, -f '"file%g"' 300)
cat >"$folder/wide.json" <<END
{"schemaVersion": "1.5", "workflow": {"specification": {"tasks": [
  {"id": "make", "parents": [], "outputFiles": [$files]},
  {"id": "update", "parents": ["make"], "inputFiles": [$files], "outputFiles": [$files]}]}}}
END

export TASKWEFT_CACHE="$folder/cache"
for place in opencl:0 cuda:0 hip:0; do
    weft cholesky --n 300 --tile 130 --place "$place"
    weft replay "$folder/wide.json" --place "$place"
    for workload in "stencil 16 20 3 2 2" "all_to_all 130 2 3 1 2"; do
        on_host=$(checksum $workload)
        [ "$(checksum $workload --place "$place")" = "$on_host" ]
    done
done

echo 'extern "C" __global__ void zero(int* x) { *x = 0; }' >"$folder/zero.cu"
weft compile "$folder/zero.cu" | grep '"cached":false'
weft compile "$folder/zero.cu" | grep '"cached":true'

on_cuda_12() {
    scripts/with-double.sh env TASKWEFT_DOUBLE_CUDA_VERSION=12040 TASKWEFT_NVRTC_LIBRARY="$1" \
        "$program" --json devices
}
on_cuda_12 "$TASKWEFT_NVRTC_LIBRARY" | grep -o '"problem":"code from NVRTC 13[^"]*this one is 12.4"'
on_cuda_12 "$TASKWEFT_TEST_NVRTC_12" | python3 -c '
import json, sys
places = {place["name"]: place for place in json.load(sys.stdin)["places"]}
assert all(place["suits"] and place["driver_version"] for place in places.values()), places
assert places["cuda:0"]["compiler"]["version"] == places["cuda:0"]["driver_version"] == "12.4"
assert [places[name]["compiler"]["name"] for name in ("hip:0", "opencl:0")] == ["hiprtc", "OpenCL C"]'
