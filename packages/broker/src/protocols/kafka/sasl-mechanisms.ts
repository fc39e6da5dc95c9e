import { MetaqError } from '@metaq/common/protocol';
import type { Principal } from '../../security/principal.ts';
import type { ServerConnection } from '../../transport/server-connection.ts';

/** Takes the client's next token, and returns the broker's. The last step also returns the user. It rejects to refuse. */
export type SaslExchange = (token: Buffer) => Promise<{ token: Buffer; principal?: Principal }>;

/** Each function starts the exchange of one login. */
export const SASL_MECHANISMS: ReadonlyMap<string, (connection: ServerConnection) => SaslExchange> = new Map([
  ['PLAIN', plainExchange],
]);

/** The only token of RFC 4616 holds the user to act as, the user and the password, with a zero byte between them. */
function plainExchange(connection: ServerConnection): SaslExchange {
  return async (token) => {
    const [actsAs, user, password, extra] = token.toString().split('\0', 4);
    if (!user || !password || extra !== undefined)
      throw new MetaqError('UNAUTHENTICATED', 'A SASL/PLAIN login needs a user name and a password.');
    if (actsAs && actsAs !== user)
      throw new MetaqError(
        'UNAUTHENTICATED',
        'A user cannot act as another. Leave out the authorization id.',
      );
    return { token: Buffer.alloc(0), principal: await connection.authenticate({ user, password }) };
  };
}
