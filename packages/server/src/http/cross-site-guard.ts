import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import { hostname } from 'node:os';
import type { Security } from '@metaq/broker';
import type { SystemSettings } from '@metaq/broker/config';
import { type MetaqError, matchesPattern, quote } from '@metaq/common/protocol';
import { HttpError } from './failures.ts';

type Names = Pick<SystemSettings, 'hostName' | 'peerHostName' | 'bindAddress' | 'httpHosts'>;

/**
 * The dashboard sends this header. A browser sends a custom header to another origin only after a CORS preflight, which
 * the broker never allows. `Sec-Fetch-Site` would prove the same, but is not sent over plain HTTP.
 */
const SAME_ORIGIN_HEADER = 'metaq-same-origin';

/** Refuses cross-site requests and DNS rebinding, by which a foreign web page could call the broker from a browser. */
export class CrossSiteGuard {
  readonly #listed: string[];
  readonly #patterns: string[];
  readonly #certificates: Security['certificates'];
  /** Caches the last accepted Host header, since nearly every request has the same one. */
  #lastGoodHost: string | undefined;

  constructor(
    { hostName, peerHostName, bindAddress, httpHosts = [] }: Names,
    certificates?: Security['certificates'],
  ) {
    const own = ['localhost', '*.localhost', hostname(), hostName, peerHostName, bindAddress];
    this.#certificates = certificates;
    this.#listed = httpHosts.map((host) => host.toLowerCase());
    this.#patterns = [...own.flatMap((name) => name?.toLowerCase() ?? []), ...this.#listed.map(withoutPort)];
  }

  refusalOf(headers: IncomingHttpHeaders): MetaqError | undefined {
    // Only HTTP/1.0 may omit the Host header, and no browser uses that version.
    const { host = 'localhost', origin } = headers;
    if (host !== this.#lastGoodHost && !this.#isOwn(withoutPort(host.toLowerCase())))
      return refusal(
        `The Host ${quote(host)} is not a name of this broker. If it should be, add it to httpHosts.`,
      );
    this.#lastGoodHost = host;
    if (origin === undefined)
      return isEmbeddedElsewhere(headers)
        ? refusal('A page of another site may not call this broker.')
        : undefined;
    const page = /^https?:\/\/([^*]+)$/.exec(origin)?.[1];
    if (page !== undefined && this.#isOwnPage(page, host, SAME_ORIGIN_HEADER in headers)) return undefined;
    const remedy = page
      ? ` If that is a proxy in front of this broker, add ${quote(page)} to httpHosts.`
      : '';
    return refusal(`A page of ${quote(origin)} may not call this broker.${remedy}`);
  }

  /** Tells whether a host name is this broker's. An IP address always passes, since DNS rebinding needs a name. */
  #isOwn(name: string): boolean {
    if (isIP(name.replace(/^\[(.*)\]$/, '$1'))) return true;
    if (/^[\w.-]+$/.test(name) && this.#certificates?.names(name)) return true;
    return this.#patterns.some((pattern) => matchesPattern(pattern, name.replace(/\.$/, '')));
  }

  /** A proxy may rewrite Host, so an origin listed in httpHosts also passes. Wildcards would admit other sites. */
  #isOwnPage(page: string, host: string, isSameOrigin: boolean): boolean {
    if (page === host.toLowerCase() || this.#listed.includes(page)) return true;
    // A same-origin page came from the address that it calls, so its name stands in for the Host that a proxy replaced.
    return isSameOrigin && this.#isOwn(withoutPort(page));
  }
}

/** Detects an image or a frame on another site, which is fetched without Origin. Following a link is harmless. */
function isEmbeddedElsewhere(headers: IncomingHttpHeaders): boolean {
  const site = headers['sec-fetch-site'];
  return (site === 'cross-site' || site === 'same-site') && headers['sec-fetch-dest'] !== 'document';
}

function withoutPort(host: string): string {
  return host.replace(/:\d{1,5}$/, '');
}

function refusal(message: string): MetaqError {
  return new HttpError(403, 'FORBIDDEN_SITE', message);
}
