import { metaq } from '../systems/metaq.ts';
import { GB, PRODUCED, type Row } from './row.ts';
import { checksAgainst, variant } from './variants.ts';

export const tlsRow: Row = {
  name: 'tls',
  title: 'TLS and users',
  diskBytes: 4 * GB,
  async measure(lab) {
    const broker = metaq({ label: 'TLS and a user', secure: true });
    const { access } = await lab.server(broker);
    const plain = variant(lab, metaq(), 'no TLS');
    const secured = variant(lab, broker, broker.label, { access });
    return { checks: checksAgainst(plain, await lab.race([plain, secured], PRODUCED))(secured, 0.7) };
  },
};
