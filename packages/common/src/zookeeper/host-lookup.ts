/**
 * Name lookups for every socket that we open, to ZooKeeper or to a broker.
 *
 * A resolver whose first server is down takes 5 s to ask its second, which is longer than a handshake may take and
 * most of a session. So a lookup outlives the socket that asked for it, and sockets that find the resolver slow use
 * the addresses that it gave last time.
 */
import dns, { type LookupAddress, type LookupOptions } from 'node:dns';
import { isIP, type LookupFunction } from 'node:net';
import { sleep } from '../async/index.ts';

const SLOW_LOOKUP_MS = 250;
/** Long enough for a resolver to reach the last of its three servers. */
const MAX_PREFETCH_MS = 12_000;

const lastAddresses = new Map<string, LookupAddress[]>();
/** One at a time for each name, since a lookup holds one of Node's few threads until it ends. */
const pending = new Map<string, Promise<LookupAddress[]>>();

/** For the `lookup` option of a socket. */
export const lookupHost: LookupFunction = (host, options, done) => {
  const answer = lookUp(host, options);
  const last = lastAddresses.get(host);
  const addresses = last
    ? Promise.race([answer, sleep(SLOW_LOOKUP_MS, { ref: false }).then(() => last)])
    : answer;
  addresses.then(
    (found) => (options.all ? done(null, found) : done(null, found[0]?.address ?? '', found[0]?.family)),
    (error) => done(error, []),
  );
};

/** Resolves once a socket to `host` no longer has to wait for a slow resolver, or there is no hope of that. */
export async function prefetchHost(host: string): Promise<void> {
  if (isIP(host) || lastAddresses.has(host)) return;
  await Promise.race([lookUp(host, {}).catch(() => {}), sleep(MAX_PREFETCH_MS, { ref: false })]);
}

function lookUp(host: string, options: LookupOptions): Promise<LookupAddress[]> {
  const lookup =
    pending.get(host) ??
    new Promise<LookupAddress[]>((resolve, reject) => {
      dns.lookup(host, { ...options, all: true }, (error, addresses) => {
        if (error) return reject(error);
        lastAddresses.set(host, addresses);
        resolve(addresses);
      });
    }).finally(() => pending.delete(host));
  pending.set(host, lookup);
  return lookup;
}
