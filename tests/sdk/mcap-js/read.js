// Reads a recording by its index alone, and prints each topic's messages as JSON.
import { open } from "node:fs/promises";
import { McapIndexedReader } from "@mcap/core";
import { decompress } from "fzstd";

const file = await open(process.argv[2]);
const reader = await McapIndexedReader.Initialize({
  readable: {
    size: async () => BigInt((await file.stat()).size),
    read: async (offset, size) => (await file.read(new Uint8Array(Number(size)), 0, Number(size), Number(offset))).buffer,
  },
  decompressHandlers: { zstd: (stored, size) => decompress(stored, new Uint8Array(Number(size))) },
});
const topics = {};
for await (const message of reader.readMessages({ validateCrcs: true })) {
  (topics[reader.channelsById.get(message.channelId).topic] ??= []).push(JSON.parse(new TextDecoder().decode(message.data)));
}
console.log(JSON.stringify(topics));
await file.close();
