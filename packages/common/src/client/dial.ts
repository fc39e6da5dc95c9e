import { connect, isIP, type OnReadOpts, type Socket } from 'node:net';
import { type ConnectionOptions, connect as connectTls, type TLSSocket } from 'node:tls';
import { hasCode, MetaqError } from '../protocol/index.ts';
import { lookupHost } from '../zookeeper/index.ts';
import type { BrokerAccess } from './access.ts';

/** Opens a socket. Under TLS, Node holds back everything that is written until it has verified the peer. */
export function dial(host: string, port: number, tls: BrokerAccess['tls'], onread: OnReadOpts): Socket {
  if (!tls) return connect({ host, port, onread, lookup: lookupHost });
  const servername = isIP(host) ? undefined : host;
  return connectTls({ servername, lookup: lookupHost, ...tls, host, port, onread } as ConnectionOptions);
}

/** Turns a connection failure that comes from the TLS settings of either end into a `TLS_FAILED` error with the fix. */
export function explainLoss(socket: Socket, reason: MetaqError): MetaqError {
  const { cause } = reason;
  const failed = (text: string): MetaqError =>
    new MetaqError('TLS_FAILED', text, { outcome: 'not-written', cause });
  // This matches OpenSSL's text, because the error's code is only EPROTO when a write meets the fault first.
  if (!(socket as TLSSocket).authorized && /wrong version number|packet length too long/.test(reason.message))
    return failed(
      'it does not speak TLS. Add [tls] to its server.ini, or drop the tls option and METAQ_TLS_CA',
    );
  if (hasCode(cause, 'ERR_TLS_CERT_ALTNAME_INVALID'))
    return failed(
      `its certificate is for another host (${reason.message.trim()}). Set its hostName to a name in the certificate`,
    );
  if (hasCode(cause, String((socket as TLSSocket).authorizationError)))
    return failed(
      `its certificate is not trusted (${reason.message}). Check tls.ca or METAQ_TLS_CA, or caFile on a broker`,
    );
  return reason;
}
