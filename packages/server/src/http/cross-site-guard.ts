import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import { hostname } from 'node:os';
import type { Security } from '@metaq/broker';
import type { SystemSettings } from '@metaq/broker/config';
import { type MetaqError, matchesPattern, quote } from '@metaq/common/protocol';
import { HttpError } from './failures.ts';

type Names = Pick<SystemSettings, 'hostName' | 'peerHostName' | 'bindAddress' | 'httpHosts'>;

/**
 * The dashboard sends it. A browser lets a page send such a header to another origin only if a preflight allows it, and
 * none does. `Sec-Fetch-Site` would prove the same, but is not sent over plain HTTP.
 */
const SAME_ORIGIN_HEADER = 'metaq-same-origin';

/** Keeps a web page from driving a broker that its reader's browser can reach. */
export class CrossSiteGuard {
  readonly #listed: string[];
  readonly #patterns: string[];
  readonly #certificates: Security['certificates'];
  /** Nearly every request has the Host of the one before it. */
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
    // Only HTTP/1.0 may leave it out, which no browser speaks.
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

  /** DNS rebinding needs a name that the page's author controls, so an address is always safe. */
  #isOwn(name: string): boolean {
    if (isIP(name.replace(/^\[(.*)\]$/, '$1'))) return true;
    if (/^[\w.-]+$/.test(name) && this.#certificates?.names(name)) return true;
    return this.#patterns.some((pattern) => matchesPattern(pattern, name.replace(/\.$/, '')));
  }

  /** A proxy may rewrite Host, so a listed name counts too. A pattern does not: it would let other sites in. */
  #isOwnPage(page: string, host: string, isSameOrigin: boolean): boolean {
    if (page === host.toLowerCase() || this.#listed.includes(page)) return true;
    // The page came from the address that it calls, so its name takes the place of the Host that the proxy replaced.
    return isSameOrigin && this.#isOwn(withoutPort(page));
  }
}

/** An image or a frame is fetched with no Origin. A link that the reader follows is harmless. */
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
