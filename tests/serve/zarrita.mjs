// Prints the members that a group lists, and the values of some of its arrays. Run it where zarrita is installed.
import * as zarr from "zarrita";

const [url, ...names] = process.argv.slice(1);
const listing = await zarr.withConsolidatedMetadata(new zarr.FetchStore(url), { format: url.includes("v2") ? "v2" : "v3" });
const result = { members: listing.contents().map((member) => member.path) };
for (const name of names) {
  const array = await zarr.open(zarr.root(listing).resolve(name), { kind: "array" });
  result[name] = Array.from((await zarr.get(array)).data);
}
console.log(JSON.stringify(result));
