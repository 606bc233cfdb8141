from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("auth", "0001_initial"),)
    operations = (
        migrations.CreateModel(
            "Customer",
            [
                ("id", models.AutoField(primary_key=True)),
                ("branch", models.IntegerField()),
                ("name", models.CharField(max_length=20)),
                ("credit", models.DecimalField(max_digits=6, decimal_places=2)),
            ],
        ),
        migrations.CreateModel(
            "Order",
            [
                ("id", models.AutoField(primary_key=True)),
                ("customer", models.ForeignKey("Customer", models.CASCADE)),
                ("fax", models.TextField(null=True)),
            ],
        ),
        migrations.CreateModel("Coupon", [("id", models.AutoField(primary_key=True))]),
    )
