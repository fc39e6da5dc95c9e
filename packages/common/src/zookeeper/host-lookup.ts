/**
 * Resolves host names for every socket to ZooKeeper or to a broker.
 *
 * A resolver whose first server is down takes 5 s to ask its second, which is longer than a handshake may take and most
 * of a session. So a lookup outlives the socket that asked for it, and a socket that finds the resolver slow uses the
 * addresses from the previous lookup.
 */
import dns, { type LookupAddress, type LookupOptions } from 'node:dns';
import { isIP, type LookupFunction } from 'node:net';
import { waitAtMost } from '../async/index.ts';

const SLOW_LOOKUP_MS = 250;
/** This is long enough for a resolver to reach the last of its three servers. */
const MAX_PREFETCH_MS = 12_000;

const lastAddresses = new Map<string, LookupAddress[]>();
/** Each name has at most one lookup in progress, since a lookup holds one of Node's few threads until it ends. */
const pending = new Map<string, Promise<LookupAddress[]>>();

/** This is passed as the `lookup` option of a socket. */
export const lookupHost: LookupFunction = (host, options, done) => {
  const answer = lookUp(host, options);
  const last = lastAddresses.get(host);
  const addresses = last
    ? waitAtMost(SLOW_LOOKUP_MS, answer, { ref: false }).then((found) => found ?? last)
    : answer;
  addresses.then(
    (found) => (options.all ? done(null, found) : done(null, found[0]?.address ?? '', found[0]?.family)),
    (error) => done(error, []),
  );
};

/**
 * Looks `host` up ahead of a connection. Resolves when its addresses are cached, or the lookup has failed or timed out.
 */
export async function prefetchHost(host: string): Promise<void> {
  if (isIP(host) || lastAddresses.has(host)) return;
  await waitAtMost(MAX_PREFETCH_MS, lookUp(host, {}), { ref: false }).catch(() => {});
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
